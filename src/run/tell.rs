//! Tells the watchers, the source and the `.run` file what the scheduler is doing.

use super::Run;
use crate::policy::Time;
use crate::scheduler::Notice;
use crate::store;
use crate::watch::event::{Event, Snapshot};

impl Run<'_> {
    pub(super) fn pass_on_notices(&mut self, now: Time) {
        while let Some(notice) = self.scheduler.next_notice() {
            let domains = &self.domains;
            let proxy_name;
            let event = match notice {
                Notice::Hold { domain, until } => {
                    let (domain, wait) = (domains.name(domain), until.saturating_sub(now));
                    self.writer.keep_hold(domain, store::time_after(wait));
                    Event::Hold { domain, wait }
                }
                Notice::Pace { domain, rate } => Event::Pace { domain: domains.name(domain), rate },
                Notice::Circuit { domain, circuit } => Event::Circuit { domain: domains.name(domain), circuit, now },
                Notice::Network { up } => Event::Network { up },
                Notice::ProxyPaused { proxy, length } => {
                    proxy_name = self.shared.settings.network.proxies.name(proxy);
                    Event::ProxyPaused { proxy: &proxy_name, length }
                }
            };
            self.around.watch.emit(&event);
            if let Notice::Hold { domain, .. } | Notice::Pace { domain, .. } | Notice::Circuit { domain, .. } = notice
                && let Some(tell) = &mut self.on_change
            {
                tell(domains.name(domain), self.scheduler.snapshot(now, domain));
            }
        }
    }

    pub(super) fn show_progress(&mut self, now: Time) {
        let delay = || {
            let (domain, why, until) = self.scheduler.delay(now)?;
            Some((domain.map(|id| self.domains.name(id)), why, until.saturating_sub(now)))
        };
        self.around.watch.emit(&Event::Tick(&Snapshot {
            unfinished: self.scheduler.unfinished(),
            in_flight: self.flights.len() as u64,
            open_circuits: self.scheduler.open_circuits(),
            input_ended: self.input_ended,
            wants_workers: self.scheduler.wants_workers(),
            writer_is_behind: self.writer.is_behind(),
            now,
            delay: &delay,
        }));
    }
}
