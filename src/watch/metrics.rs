//! Prometheus metrics. The only labels are classes, so a million domains make no more series than one.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use metrics::{
    Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};
use metrics_exporter_prometheus::PrometheusBuilder;
use strum::VariantArray;

use super::event::{Event, Listener};
use crate::policy::class::Class;

const BUCKET_SECONDS: [f64; 10] = [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0];

pub struct Metrics {
    requests: Counter,
    retries: Counter,
    pages: Counter,
    bytes: Counter,
    request_failures: BTreeMap<Class, Counter>,
    dead_letters: BTreeMap<Class, Counter>,
    waiting: Gauge,
    in_flight: Gauge,
    open_circuits: Gauge,
    network_down: Gauge,
    seconds: Histogram,
}

impl Metrics {
    pub fn serve(address: SocketAddr) -> Result<Self> {
        let built = PrometheusBuilder::new().with_http_listener(address).set_buckets(&BUCKET_SECONDS)?.build();
        let (recorder, server) =
            built.with_context(|| format!("cannot serve --metrics-addr {address}; choose another port"))?;
        tokio::spawn(server);
        Ok(metrics::with_local_recorder(&recorder, Self::register))
    }

    fn register() -> Self {
        describe_histogram!("scrape_request_duration_seconds", "How long requests took.");
        Self {
            requests: counter("scrape_requests_total", "Requests that have ended, probes and redirects included."),
            retries: counter("scrape_retries_total", "Requests that followed a failure."),
            pages: counter("scrape_pages_total", "Jobs that succeeded."),
            bytes: counter("scrape_body_bytes_total", "Bytes of pages, after decompression."),
            request_failures: by_class("scrape_request_failures_total", "Requests that failed, by class."),
            dead_letters: by_class("scrape_dead_letters_total", "Jobs that failed for good, by class."),
            waiting: gauge("scrape_waiting_jobs", "Jobs that have been read and are not in flight."),
            in_flight: gauge("scrape_requests_in_flight", "Requests in flight."),
            open_circuits: gauge("scrape_open_circuits", "Domains paused after repeated errors (circuit open)."),
            network_down: gauge("scrape_network_down", "1 while the run is paused for a local outage."),
            seconds: histogram!("scrape_request_duration_seconds"),
        }
    }
}

fn counter(name: &'static str, help: &'static str) -> Counter {
    describe_counter!(name, help);
    counter!(name)
}

fn by_class(name: &'static str, help: &'static str) -> BTreeMap<Class, Counter> {
    describe_counter!(name, help);
    Class::VARIANTS.iter().map(|&class| (class, counter!(name, "class" => class.to_string()))).collect()
}

fn gauge(name: &'static str, help: &'static str) -> Gauge {
    describe_gauge!(name, help);
    gauge!(name)
}

impl Listener for Metrics {
    fn on_event(&mut self, event: &Event<'_>) {
        match *event {
            Event::Attempt(attempt) => {
                self.requests.increment(1);
                self.retries.increment(attempt.is_retry.into());
                self.seconds.record(attempt.took);
                if let Some(class) = attempt.class {
                    self.request_failures[&class].increment(1);
                }
            }
            Event::Succeeded(success) => {
                self.pages.increment(1);
                self.bytes.increment(success.bytes);
            }
            Event::Failed(letter) => self.dead_letters[&letter.class].increment(1),
            Event::Network { up } => self.network_down.set(u8::from(!up)),
            Event::Tick(state) => {
                self.waiting.set(state.waiting() as f64);
                self.in_flight.set(state.in_flight as f64);
                self.open_circuits.set(state.open_circuits);
            }
            _ => {}
        }
    }
}
