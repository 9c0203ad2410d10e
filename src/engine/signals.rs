//! SIGINT and SIGTERM. A separate thread receives them, so that a second signal works whatever the run is doing.

use std::io;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::system;

/// The `timeout` command signals its child and then the whole process group. A repeat within this time counts as the
/// same signal.
const REPEAT_WINDOW: Duration = Duration::from_millis(30);

/// Holds the exit status of the first signal.
#[derive(Clone)]
pub struct Signals(watch::Receiver<Option<u8>>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut next = runtime.block_on(async { system::signal_listener() })?;
        let (first, signals) = watch::channel(None);
        std::thread::spawn(move || {
            let status = runtime.block_on(next());
            let received_at = Instant::now();
            first.send_replace(Some(status));
            loop {
                let again = runtime.block_on(next());
                if again != status || received_at.elapsed() > REPEAT_WINDOW {
                    // The files can be resumed after a stop at any moment, so nothing has to be finished first.
                    std::process::exit(again.into());
                }
            }
        });
        Ok(Self(signals))
    }

    pub fn received(&self) -> Option<u8> {
        *self.0.borrow()
    }

    pub async fn arrival(&mut self) {
        let _ = self.0.wait_for(Option::is_some).await;
    }
}
