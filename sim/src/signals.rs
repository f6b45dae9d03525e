//! Signals as ordinary messages, for the stand-ins that have no async runtime.

use nix::sys::signal::{SigSet, Signal};

/// Calls `handle` on a thread of its own for each of `signals` that arrives.
///
/// Must precede every other thread, as only later ones inherit the mask that diverts the signals.
pub fn divert(signals: &[Signal], handle: impl Fn(Signal) + Send + 'static) -> nix::Result<()> {
    let set: SigSet = signals.iter().copied().collect();
    set.thread_block()?;
    std::thread::spawn(move || {
        while let Ok(signal) = set.wait() {
            handle(signal);
        }
    });
    Ok(())
}
