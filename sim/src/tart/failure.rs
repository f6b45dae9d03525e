//! Tart's error texts and exit codes.

use std::process::ExitCode;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("Error: {0}")]
    Usage(String),
    #[error("the specified VM \"{0}\" does not exist")]
    Missing(String),
    #[error("VM is missing some of its files (config.json, disk.img or nvram.bin)")]
    Damaged,
    #[error("VM is missing files for a supported layout: config.json, disk.img, nvram.bin")]
    UnsupportedLayout,
    #[error("VM \"{0}\" is already running!")]
    AlreadyRunning(String),
    #[error("VM \"{0}\" is not running")]
    NotRunning(String),
    #[error("VM \"{0}\" is running")]
    Running(String),
    #[error("The number of VMs exceeds the system limit{}", others(.0))]
    OverLimit(Vec<String>),
    #[error("no IP address found{}", if *.running { "" } else { ", is your VM running?" })]
    NoAddress { running: bool },
    #[error(
        "Failed to connect to the VM using its control socket: The operation couldn’t be \
         completed. (GRPC.GRPCConnectionPoolError error 1.), is the Tart Guest Agent running?"
    )]
    NoAgent,
    #[error("Error: unavailable (14): Transport became inactive")]
    TransportLost,
    #[error("Error: unknown (2): exec: \"{0}\": executable file not found in $PATH")]
    NoProgram(String),
    #[error(
        "Error: AuthFailed(why: \"received unexpected HTTP status code 403 while retrieving an \
         authentication token\", details: \"DENIED\")"
    )]
    TokenRefused,
    #[error(
        "Error: UnexpectedHTTPStatusCode(when: \"pulling manifest\", code: 404, \
         details: \"MANIFEST_UNKNOWN\")"
    )]
    NoManifest,
    #[error("Error: The network connection was lost.")]
    ConnectionLost,
    #[error("OCI storage error: {0} is not a digest and doesn't point to a digest")]
    NotCached(String),
    #[error("Error: The operation couldn’t be completed. No space left on device")]
    DiskFull,
    #[error("Error: The operation couldn’t be completed. Input/output error")]
    DiskError,
    #[error(
        "Error: LessThanMinimalResourcesError: VM should have {minimum} {unit} at minimum \
         (requested {requested})"
    )]
    TooSmall { minimum: u64, unit: &'static str, requested: u64 },
    #[error("new disk size of {new} GB should be larger than the current disk size of {old} GB")]
    DiskShrinks { new: u32, old: u32 },
    #[error(
        "Error Domain=VZErrorDomain Code=-9 \"The virtual machine encountered a security error.\" \
         UserInfo={{NSLocalizedFailure=Unable to access security information.}}"
    )]
    KeychainLocked,
    #[error("Error: host macOS version is outdated to run this virtual machine")]
    HostTooOld,
    #[error(
        "dyld[4242]: Library not loaded: @rpath/libswiftCompatibilitySpan.dylib\n  Referenced \
         from: tart.app/Contents/MacOS/tart"
    )]
    LibraryMissing,
    #[error(
        "\"image info --plist {}\" failed with exit code 1: Resource temporarily unavailable",
        .0.display()
    )]
    DiskInUse(std::path::PathBuf),
    #[error("Error: {0:#}")]
    Other(#[from] anyhow::Error),
}

impl Failure {
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Usage(_) => 64,
            Self::Missing(_) | Self::AlreadyRunning(_) | Self::NotRunning(_) => 2,
            _ => 1,
        })
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Other(error.into())
    }
}

fn others(running: &[String]) -> String {
    match running {
        [] => String::new(),
        names => format!(" (other running VMs: {})", names.join(", ")),
    }
}
