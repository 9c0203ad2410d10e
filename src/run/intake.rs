//! What the loop does with each thing that its source says.

use anyhow::Result;
use tokio::sync::oneshot;
use url::Url;

use super::release::Release;
use super::trail::{Farewell, letter};
use super::{End, Run};
use crate::fetch::FetchError;
use crate::input::Feed;
use crate::job::{JobKey, parse_url};
use crate::policy::class::Class;
use crate::policy::{DomainId, Time};
use crate::watch::event::Event;

impl Run<'_> {
    pub(super) fn take_feed(&mut self, now: Time, feed: Feed) -> Result<()> {
        match feed {
            Feed::Job { item, domain } => {
                let id = self.domain_id(now, &domain, || parse_url(&item.job.url).ok());
                self.scheduler.push(now, id, self.spool.push(&item)?);
            }
            Feed::Invalid { item, why } => {
                let key = JobKey::of(&item.job.url, &item.job.meta);
                let farewell = Farewell::of(FetchError::new(Class::InvalidUrl, None, why));
                let letter =
                    letter(item.job, item.past.map(|past| *past).unwrap_or_default(), "", &self.output, farewell);
                self.bury(key, &letter, item.receipt);
            }
            Feed::TakeOver(domain, mut from) => {
                if let Some(&(then, earlier)) = self.handovers.get(&domain) {
                    from.hold = from.hold.max(earlier.aged(now - then).hold);
                }
                self.handovers.insert(domain, (now, from));
            }
            // It picks all that are still leaving, so it stands for any before it.
            Feed::Release(picks, answer) => self.release = Some(Release::new(self.domains.picked(picks), answer)),
            Feed::LicensedUntil(until) => self.licensed_until = Some(until.into()),
            Feed::Note(note) => self.around.watch.emit(&Event::Note(&note)),
            Feed::End(Ok(())) => self.input_ended = true,
            Feed::End(Err(error)) => self.stop(End::BadInput(error)),
        }
        Ok(())
    }

    /// `url` gives one of the domain's URLs, if it is new.
    pub(super) fn domain_id(&mut self, now: Time, name: &str, url: impl FnOnce() -> Option<Url>) -> DomainId {
        let settings = &self.shared.settings;
        let id = self
            .domains
            .id(name, || self.scheduler.add_domain(settings.rules_for(name), settings.network.proxies.choice(url)));
        if !self.handovers.is_empty()
            && let Some((then, from)) = self.handovers.remove(name)
        {
            self.scheduler.restore(now, id, from.aged(now - then));
        }
        id
    }

    /// A worker of a fleet gets more work, or hears that there is none, only once its last jobs are synced.
    pub(super) fn sync_on_running_dry(&mut self) {
        let was_idle = std::mem::replace(&mut self.was_idle, self.scheduler.is_idle());
        if self.was_idle && !was_idle && self.licensed_until.is_some() {
            self.writer.when_synced(oneshot::channel().0);
        }
    }
}
