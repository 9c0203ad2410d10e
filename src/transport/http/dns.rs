//! One resolver for the whole run: the system's, with a cache and a limit on concurrent lookups.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use dns_lookup::LookupErrorKind;
use moka::future::Cache;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::sync::Semaphore;

use crate::job::AddressSpace;

/// Stands for a proxy whose address cannot be read. It is never looked up, so requests routed to it fail at once.
pub const UNUSABLE_PROXY: &str = "unusable-proxy.invalid";
const LOOKUPS_AT_ONCE: usize = 64;
const CACHED_NAMES: u64 = 20_000;
const CACHED_FOR: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Unresolved {
    #[strum(to_string = "name not found")]
    NotFound,
    #[strum(to_string = "the resolver failed for now")]
    Temporary,
    /// Our own lookups are backed up, which says nothing about the name.
    #[strum(to_string = "too many names are being looked up")]
    Overloaded,
    /// The name is [`UNUSABLE_PROXY`].
    #[strum(to_string = "the proxy variable in the environment is unusable; correct it, or list this host in no_proxy")]
    UnusableProxy,
    /// The resolver's [`Answers`] rule its address out.
    #[strum(to_string = "it has a private address")]
    Private,
}

impl std::error::Error for Unresolved {}

/// Which answers a resolver passes on to its connections.
#[derive(Clone, Copy, PartialEq)]
pub enum Answers {
    /// Those that have only public addresses.
    WhollyPublic,
    /// The public addresses of any answer.
    PublicPart,
    All,
}

type Lookup = fn(&str) -> Result<Vec<IpAddr>, Unresolved>;

#[derive(Clone)]
pub struct Resolver {
    lookup: Lookup,
    cache: Cache<String, Arc<[IpAddr]>>,
    slots: Arc<Semaphore>,
    /// How long a name may wait for a slot. It is less than the connect timeout, which would blame the site.
    max_queue_time: Duration,
    answers: Answers,
    /// The names of proxies, which may have any address.
    exempt: Arc<[String]>,
}

impl Default for Resolver {
    fn default() -> Self {
        Self::new(system, LOOKUPS_AT_ONCE)
    }
}

impl Resolver {
    pub fn new(lookup: Lookup, at_once: usize) -> Self {
        let cache = Cache::builder().max_capacity(CACHED_NAMES).time_to_live(CACHED_FOR).build();
        let slots = Arc::new(Semaphore::new(at_once));
        Self { lookup, cache, slots, max_queue_time: Duration::MAX, answers: Answers::All, exempt: Arc::default() }
    }

    /// The same cache and slots, for connections that must be made within `timeout`. It gives only these `answers`,
    /// for all names but the `exempt` ones.
    pub fn limited(&self, timeout: Duration, answers: Answers, exempt: Arc<[String]>) -> Self {
        Self { max_queue_time: timeout / 3, answers, exempt, ..self.clone() }
    }

    pub async fn addresses(&self, name: &str) -> Result<Vec<IpAddr>, Unresolved> {
        let all = self.cache.try_get_with_by_ref(name, self.look_up(name.into())).await.map_err(|error| *error)?;
        if self.answers == Answers::All || self.exempt.iter().any(|exempt| exempt == name) {
            return Ok(all.to_vec());
        }
        let public: Vec<_> = all.iter().copied().filter(|&it| AddressSpace::of(it) == AddressSpace::Public).collect();
        let is_enough = public.len() == all.len() || (self.answers == Answers::PublicPart && !public.is_empty());
        if is_enough { Ok(public) } else { Err(Unresolved::Private) }
    }

    async fn look_up(&self, name: String) -> Result<Arc<[IpAddr]>, Unresolved> {
        if name == UNUSABLE_PROXY {
            return Err(Unresolved::UnusableProxy);
        }
        // For a `socks5://` proxy, the client asks even for an IPv6 address, with its brackets.
        if let Ok(address) = name.trim_matches(['[', ']']).parse::<IpAddr>() {
            return Ok([address].into());
        }
        let slot = tokio::time::timeout(self.max_queue_time, self.slots.clone().acquire_owned()).await;
        let slot = slot.map_err(|_| Unresolved::Overloaded)?;
        let lookup = self.lookup;
        // A lookup cannot be cancelled, so it holds its slot even when its request has gone.
        let addresses = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            lookup(&name)
        })
        .await;
        Ok(addresses.unwrap_or(Err(Unresolved::Temporary))?.into())
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let resolver = self.clone();
        Box::pin(async move {
            let addresses = resolver.addresses(name.as_str()).await?;
            Ok(Box::new(addresses.into_iter().map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}

fn system(name: &str) -> Result<Vec<IpAddr>, Unresolved> {
    dns_lookup::lookup_host(name).map(Iterator::collect).map_err(|error| match error.kind() {
        LookupErrorKind::NoName | LookupErrorKind::NoData => Unresolved::NotFound,
        _ if crate::system::is_shortage(&error.into()) => Unresolved::Overloaded,
        _ => Unresolved::Temporary,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::class::Class;
    use crate::policy::failure::Blame;
    use crate::transport::http::FetchError;
    use std::sync::atomic::{AtomicU32, Ordering};

    async fn failure(resolver: Resolver) -> (Class, Blame) {
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(crate::transport::http::tls::config(None, true).unwrap());
        let error = builder.no_proxy().dns_resolver(resolver).build().unwrap().get("http://a.test/").send().await;
        let failure = FetchError::of_request(error.unwrap_err(), false, &"http://a.test".parse().unwrap()).failure;
        (failure.class, failure.blame)
    }

    #[tokio::test]
    async fn only_a_name_that_does_not_exist_is_a_dns_failure() {
        assert_eq!(failure(Resolver::new(|_| Err(Unresolved::NotFound), 1)).await, (Class::Dns, Blame::Site));
        assert_eq!(failure(Resolver::new(|_| Err(Unresolved::Temporary), 1)).await, (Class::Network, Blame::Site));
        let backed_up = Resolver::new(|_| unreachable!(), 0).limited(Duration::ZERO, Answers::All, Arc::default());
        assert_eq!(failure(backed_up).await, (Class::Network, Blame::Local));
    }

    #[tokio::test]
    async fn an_address_needs_no_lookup() {
        let addresses = Resolver::new(|_| Err(Unresolved::NotFound), 1).resolve("[::1]".parse().unwrap()).await;
        assert_eq!(addresses.unwrap().next().unwrap().to_string(), "[::1]:0");
    }

    #[tokio::test]
    async fn a_name_is_looked_up_once() {
        static LOOKUPS: AtomicU32 = AtomicU32::new(0);
        let resolver =
            Resolver::new(|_| Ok(vec![[127, 0, 0, LOOKUPS.fetch_add(1, Ordering::Relaxed) as u8].into()]), 4);
        let ask = || resolver.resolve("a.test".parse().unwrap());
        let (one, other) = tokio::join!(ask(), ask());
        for mut addresses in [one.unwrap(), other.unwrap(), ask().await.unwrap()] {
            assert_eq!(addresses.next(), Some(([127, 0, 0, 0], 0).into()));
        }
    }
}
