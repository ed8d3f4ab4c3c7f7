//! Ctrl-C ends a command at once, but leaves no file half written under a hidden name.

use std::sync::{Barrier, Once};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::replace;

/// From now on, a signal that would end the process first removes the temporary files.
pub(super) fn clean_up_before_dying() {
    static STARTED: Once = Once::new();
    static READY: Barrier = Barrier::new(2);
    STARTED.call_once(|| {
        // The signals are taken on the thread that answers them, so that they stay fatal if it cannot start.
        let thread = std::thread::Builder::new().name("eggfuse-signals".into()).spawn(|| {
            let signals =
                Signals::new([SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| is_fatal(signal)));
            READY.wait();
            if let Some(signal) = signals.ok().and_then(|mut signals| signals.forever().next()) {
                replace::abandon_all(|| drop(emulate_default_handler(signal)));
            }
        });
        if thread.is_ok() {
            READY.wait();
        }
    });
}

/// Not if it is ignored, as under `nohup`, or if the program that called the tool handles it.
#[expect(unsafe_code)]
fn is_fatal(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL
    }
}
