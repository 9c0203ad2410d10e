//! Prometheus metrics. The only labels are classes, so a million domains make no more series than one.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder};
use strum::VariantArray;
use tokio::net::TcpListener;

use super::event::{Event, Listener};
use crate::policy::class::Class;

const BUCKET_SECONDS: [f64; 10] = [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0];
/// Accepting fails while the process has no free descriptors, and trying again at once would spin.
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);

pub struct Metrics {
    requests: IntCounter,
    retries: IntCounter,
    pages: IntCounter,
    bytes: IntCounter,
    request_failures: BTreeMap<Class, IntCounter>,
    dead_letters: BTreeMap<Class, IntCounter>,
    waiting: IntGauge,
    in_flight: IntGauge,
    open_circuits: IntGauge,
    network_down: IntGauge,
    seconds: Histogram,
}

impl Metrics {
    /// Must be called inside the Tokio runtime.
    pub fn serve(address: SocketAddr) -> Result<Self> {
        let listener = std::net::TcpListener::bind(address)
            .with_context(|| format!("cannot serve --metrics-addr {address}; choose another port"))?;
        listener.set_nonblocking(true)?;
        let registry = Registry::new();
        tokio::spawn(accept_connections(TcpListener::from_std(listener)?, registry.clone()));
        Self::new(&registry)
    }

    fn new(registry: &Registry) -> Result<Self> {
        let counter = |name: &str, help: &str| register(registry, IntCounter::new(name, help)?);
        let gauge = |name: &str, help: &str| register(registry, IntGauge::new(name, help)?);
        let by_class = |name: &str, help: &str| {
            let family = register(registry, IntCounterVec::new(Opts::new(name, help), &["class"])?)?;
            let series = |&class: &Class| (class, family.with_label_values(&[class.to_string()]));
            anyhow::Ok(Class::VARIANTS.iter().map(series).collect())
        };
        let seconds = HistogramOpts::new("scrape_request_duration_seconds", "How long requests took.");
        Ok(Self {
            requests: counter("scrape_requests_total", "Requests that have ended, probes and redirects included.")?,
            retries: counter("scrape_retries_total", "Requests that followed a failure.")?,
            pages: counter("scrape_pages_total", "Jobs that succeeded.")?,
            bytes: counter("scrape_body_bytes_total", "Bytes of pages, after decompression.")?,
            request_failures: by_class("scrape_request_failures_total", "Requests that failed, by class.")?,
            dead_letters: by_class("scrape_dead_letters_total", "Jobs that failed after all retries, by class.")?,
            waiting: gauge("scrape_waiting_jobs", "Jobs that have been read and are not in flight.")?,
            in_flight: gauge("scrape_requests_in_flight", "Requests in flight.")?,
            open_circuits: gauge("scrape_open_circuits", "Domains paused after repeated errors (circuit open).")?,
            network_down: gauge("scrape_network_down", "1 while the run is paused for a local outage.")?,
            seconds: register(registry, Histogram::with_opts(seconds.buckets(BUCKET_SECONDS.into()))?)?,
        })
    }
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> Result<M> {
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

async fn accept_connections(listener: TcpListener, registry: Registry) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
            continue;
        };
        let registry = registry.clone();
        let service = service_fn(move |_| std::future::ready(response(&registry)));
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
    }
}

fn response(registry: &Registry) -> Result<http::Response<String>> {
    let text = TextEncoder::new().encode_to_string(&registry.gather())?;
    Ok(http::Response::builder().header("content-type", prometheus::TEXT_FORMAT).body(text)?)
}

impl Listener for Metrics {
    fn on_event(&mut self, event: &Event<'_>) {
        match *event {
            Event::Attempt(attempt) => {
                self.requests.inc();
                self.retries.inc_by(attempt.is_retry.into());
                self.seconds.observe(attempt.took.as_secs_f64());
                if let Some(class) = attempt.class {
                    self.request_failures[&class].inc();
                }
            }
            Event::Succeeded(success) => {
                self.pages.inc();
                self.bytes.inc_by(success.bytes);
            }
            Event::Failed(letter) => self.dead_letters[&letter.class].inc(),
            Event::Network { up } => self.network_down.set((!up).into()),
            Event::Tick(state) => {
                self.waiting.set(state.waiting() as i64);
                self.in_flight.set(state.in_flight as i64);
                self.open_circuits.set(state.open_circuits.into());
            }
            _ => {}
        }
    }
}
