//! The steps that try Tart's own commands.

use anyhow::{Context, bail, ensure};
use aws_lc_rs::digest::{SHA256, digest};

use super::guest::Guest;
use crate::tart::{OurVm, State};

/// How much is sent to the guest. A runner program is sent the same way, and is several times
/// larger.
const MEGABYTES_IN: usize = 32;
/// How much is read back. It is ten times the amount at which some guests have been seen to stall.
const LINES_OUT: usize = 2000;
const LINE_BYTES: usize = 1000;

/// What the driver relies on `list`, `get`, `exec` and `delete` to do with a running VM.
pub async fn contract(guest: &mut Guest<'_>) -> anyhow::Result<String> {
    let (tart, vm) = (guest.tart, guest.vm);
    let listing = tart.list().await?;
    ensure!(listing.tart_error.is_none(), "{}", listing.tart_error.unwrap_or_default());
    let listed = listing.state(vm.as_str());
    ensure!(listed == Some(State::Running), "`tart list` does not show the VM as running");
    // A node goes by the folder whenever `tart list` fails.
    let folder = tart.list_home().await.context("Tart's home folder cannot be read")?;
    if let Some((name, _)) = listing.iter().find(|(name, state)| folder.state(name) != Some(*state))
    {
        bail!("Tart's home folder does not show {name} as `tart list` does");
    }
    let details = tart.get(vm.as_str()).await?.context("`tart get` does not know the VM")?;
    ensure!(details.is_macos(), "`tart get` does not show a macOS VM");
    ensure!(details.state == State::Running, "`tart get` does not show the VM as running");
    ensure!(tart.is_locked(vm), "`tart run` holds no lock on the VM's config.json");
    let missing = tart.get(&format!("{vm}-missing")).await?;
    ensure!(missing.is_none(), "`tart get` describes a VM that does not exist");

    let echo = guest.exec(r#"printf '%s\n' "$1"; cat"#, &["--a 'b'"], "é\n".as_bytes()).await?;
    ensure!(echo == ["--a 'b'", "é"], "`tart exec` changed an argument or the input: {echo:?}");
    let failure = guest.exec("echo oops >&2; exit 3", &[], &[]).await.err();
    let is_passed_on = failure.is_some_and(|error| error.to_string().contains("oops"));
    ensure!(is_passed_on, "`tart exec` lost a command's failure or its standard error");

    let is_refused = tart.delete(vm).await.is_err() && tart.is_locked(vm);
    ensure!(is_refused, "`tart delete` removed a running VM");
    Ok("list, get, exec and delete behave as tarter expects".into())
}

pub async fn transfer(guest: &mut Guest<'_>) -> anyhow::Result<String> {
    let mut block = vec![0; 1 << 20];
    fastrand::fill(&mut block);
    let data = block.repeat(MEGABYTES_IN);
    let sum = guest.exec("shasum -a 256", &[], &data).await.context("sending to the guest")?;
    let expected = hex::encode(digest(&SHA256, &data));
    ensure!(sum.concat().starts_with(&expected), "what was sent to the guest arrived damaged");

    let print = format!(r#"perl -e 'print "x" x {LINE_BYTES}, "\n" for 1..{LINES_OUT}'"#);
    let lines = guest.exec(&print, &[], &[]).await.context("reading 2 MB from the guest")?;
    let whole = lines.iter().filter(|line| line.len() == LINE_BYTES).count();
    ensure!(whole == LINES_OUT, "only {whole} of {LINES_OUT} lines came back from the guest");
    Ok(format!("{MEGABYTES_IN} MiB went in and 2 MB came out, whole"))
}
