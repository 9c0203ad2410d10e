//! SIGINT and SIGTERM. They are heard on a thread of their own, so that a second one works whatever the run is doing.

use std::io;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::system;

/// `timeout` signals its child and then the whole group. A repeat this soon is that, and no second signal.
const ECHO: Duration = Duration::from_millis(30);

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
            let heard_at = Instant::now();
            first.send_replace(Some(status));
            loop {
                let again = runtime.block_on(next());
                if again != status || heard_at.elapsed() > ECHO {
                    // The files are in order at every moment, so there is nothing to finish.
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
