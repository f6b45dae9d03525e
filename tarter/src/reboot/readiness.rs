//! Whether the Mac may be rebooted, and would come back as a node with nobody there to help it.

use std::{
    fs::{File, TryLockError},
    io,
    path::Path,
};

use tartfleet_model::view::Problem;
use tartfleet_service::files::create_private_dir;

use super::privilege;
use crate::{
    host::tools::{As, Error, Tool, Tools},
    install::Service,
};

const LOGIN_WINDOW: &str = "/Library/Preferences/com.apple.loginwindow";
/// `tartfleet up` holds a shared lock on this file of its data folder.
const CONTROLLER_LOCK: &str = "up.lock";

/// Tells a node with the same data folder that a reboot would stop the controller too. That lasts
/// until the file is dropped.
pub fn mark_controller(data_dir: &Path) -> io::Result<File> {
    create_private_dir(data_dir)?;
    let file = File::create(data_dir.join(CONTROLLER_LOCK))?;
    file.lock_shared()?;
    Ok(file)
}

/// Returns the first obstacle. `sudo` is asked last, and so only on a Mac whose launchd runs this
/// very process.
pub async fn check(tools: &Tools, data_dir: &Path, knows_boot: bool) -> Result<(), Problem> {
    let uid = tools.uid().await.map_err(unknown)?;
    require(
        knows_boot,
        "macOS does not say when it has restarted",
        "make `sysctl` work on the Mac",
    )?;

    let (tarter, up) = tokio::join!(Service::Tarter.pid(tools, uid), Service::Up.pid(tools, uid));
    let has_controller = File::open(data_dir.join(CONTROLLER_LOCK))
        .is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)));
    require(
        up.is_some() || !has_controller,
        "it runs `tartfleet up`, which nothing would start again",
        "stop that, and run it again with --install",
    )?;
    require(
        [tarter, up].contains(&Some(std::process::id())),
        "tarter is not installed as a service, so nothing would start it again",
        "stop tarter, and run `tarter install` on the Mac",
    )?;

    let (vault, user, login) = tokio::join!(
        tools.ask(Tool::Fdesetup, &["status"]),
        tools.user_name(),
        tools.preference(As::User, LOGIN_WINDOW, "autoLoginUser"),
    );
    let (vault, user) = (vault.map_err(unknown)?, user.map_err(unknown)?);
    require(
        vault.trim() == "FileVault is Off.",
        "FileVault is on, so the Mac would wait for a password",
        "turn FileVault off in System Settings > Privacy & Security, and turn on automatic login",
    )?;
    require(
        login.map_err(unknown)?.is_some_and(|name| name.as_string() == Some(&user)),
        &format!("automatic login is off for {user}, so tarter would not start again"),
        "turn it on in System Settings > Users & Groups",
    )?;
    require(
        privilege::is_granted(tools).await.map_err(unknown)?,
        "tarter lacks the privilege to reboot the Mac",
        "run `tarter install` on the Mac again, or `tartfleet up --install` if it runs that",
    )
}

fn require(holds: bool, what: &str, cure: &str) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem { what: what.into(), cure: Some(cure.into()) }) }
}

fn unknown(error: Error) -> Problem {
    Problem {
        what: format!("it is not known whether the Mac would come back, as {error}"),
        cure: Some(format!("make `{}` work for the user that runs tarter", error.tool)),
    }
}
