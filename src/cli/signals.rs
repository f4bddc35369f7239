//! Turns every signal that would end the process into a request to clean up.

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::terminal;
use crate::error::{Context, Exit, Result};

/// Besides those that ask a program to end. Those that a fault in the program raises cannot be survived, and are left alone.
fn others() -> impl Iterator<Item = libc::c_int> {
    use libc::*;
    let portable = [SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGXCPU, SIGXFSZ, SIGIO].into_iter();
    #[cfg(target_os = "linux")]
    let portable = portable.chain([SIGPWR, SIGSTKFLT]).chain(SIGRTMIN()..=SIGRTMAX());
    portable
}

/// False for a signal that the caller has chosen to ignore, as `nohup` does.
fn would_end_us(&number: &libc::c_int) -> bool {
    // SAFETY: with no new action given, `sigaction` only writes the present one into the zeroed struct.
    unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &raw mut present) == 0 && present.sa_sigaction == libc::SIG_DFL
    }
}

/// The first signal winds the run down, and a Ctrl-C after it quits at once.
pub fn interrupts() -> Result<CancellationToken> {
    let listen = |number| signal(SignalKind::from_raw(number)).cannot("listen for signals");
    let numbers = [libc::SIGINT, libc::SIGQUIT, libc::SIGTERM].into_iter().chain(others().filter(would_end_us));
    let mut signals: Vec<Signal> = numbers.map(listen).collect::<Result<_>>()?;
    let interrupt = CancellationToken::new();
    let first = interrupt.clone();
    tokio::spawn(async move {
        select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
        terminal::say("saving what was measured, and cleaning up; press Ctrl-C again to quit at once");
        first.cancel();
        signals[0].recv().await;
        std::process::exit(Exit::Interrupted.code().into());
    });
    Ok(interrupt)
}
