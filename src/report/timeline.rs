//! The requests, learned rate, waits and open circuits over time, for the domains with the most trouble. Memory does
//! not depend on the length of the log.

use std::ops::Range;

use super::chart::{Axis, Bar, Percent};
use super::log::{Activity, Log, each_entry};
use super::time::Millis;
use crate::store::log_entry::{LogEntry, LogEvent};
use crate::text::safe_excerpt;

const LANES: usize = 12;
/// Waits, circuits and pace are drawn in this many slices of time.
const CELLS: usize = 500;

pub struct Timeline {
    pub axis: Axis,
    pub lanes: Vec<Lane>,
    /// Whether the log has domains that got no lane.
    pub partial: bool,
}

pub struct Lane {
    pub domain: String,
    pub activity: Activity,
    pub bars: Vec<Bar>,
    /// The most requests in one column.
    pub peak: u64,
    pub bands: Vec<Band>,
    pub pace: Option<Pace>,
}

/// A period during which a domain was in some state, such as waiting.
pub struct Band {
    pub style: &'static str,
    pub x: Percent,
    pub width: Percent,
}

pub struct Pace {
    /// An SVG path.
    pub line: String,
    pub range: String,
}

/// A value that lasts from when it is set until it is changed.
struct Track<T> {
    cells: Vec<Option<T>>,
    /// The cell in which the present value was set, and the value.
    current: Option<(usize, T)>,
}

impl<T: Copy> Default for Track<T> {
    fn default() -> Self {
        Self { cells: vec![None; CELLS], current: None }
    }
}

impl<T: Copy + PartialEq> Track<T> {
    fn fill(&mut self, from: usize, to: usize, value: T) {
        self.cells[from..=to.max(from)].fill(Some(value));
    }

    fn set(&mut self, cell: usize, value: Option<T>) {
        if let Some((since, old)) = self.current {
            self.fill(since, cell, old);
        }
        self.current = value.map(|value| (cell, value));
    }

    /// Each run of cells with the same value.
    fn segments(&self) -> Vec<(Range<usize>, T)> {
        let mut segments = Vec::new();
        let mut start = 0;
        for run in self.cells.chunk_by(|a, b| a == b) {
            if let Some(value) = run[0] {
                segments.push((start..start + run.len(), value));
            }
            start += run.len();
        }
        segments
    }
}

/// A state that is either on or off.
impl Track<()> {
    fn switch(&mut self, cell: usize, is_on: bool) {
        self.set(cell, is_on.then_some(()));
    }

    fn bands(&self, style: &'static str) -> Vec<Band> {
        let band =
            |(cells, ()): (Range<usize>, ())| Band { style, x: width_of(cells.start), width: width_of(cells.len()) };
        self.segments().into_iter().map(band).collect()
    }
}

fn width_of(cells: usize) -> Percent {
    Percent::of(cells as u64, CELLS as u64)
}

impl Track<f64> {
    fn pace(&self) -> Option<Pace> {
        let rates = || self.cells.iter().flatten().copied();
        let low = rates().reduce(f64::min)?;
        let high = rates().reduce(f64::max)?;
        let mut line = String::new();
        let mut last_end = None;
        for (cells, rate) in self.segments() {
            // The line has a gap wherever no rate was set.
            let pen = if last_end == Some(cells.start) { 'L' } else { 'M' };
            let y = Percent(100.0 - 88.0 * (rate / high));
            line += &format!("{pen}{} {y}H{}", width_of(cells.start), width_of(cells.end));
            last_end = Some(cells.end);
        }
        let [low, high] = [low, high].map(|rate| format!("{rate:.*}", if rate < 1.0 { 2 } else { 1 }));
        Some(Pace { line, range: if low == high { format!("{high}/s") } else { format!("{low}–{high}/s") } })
    }
}

/// The requests in one column.
#[derive(Clone, Default)]
struct Column {
    answered: u64,
    failed: u64,
}

/// One domain's lane while the log is read.
#[derive(Default)]
struct Recorder {
    activity: Activity,
    columns: Vec<Column>,
    waiting: Track<()>,
    backing_off: Track<()>,
    open: Track<()>,
    pace: Track<f64>,
    pause_ends: Millis,
    last_cell: usize,
}

impl Recorder {
    fn new(axis: Axis) -> Self {
        Self { columns: vec![Column::default(); axis.columns], pause_ends: Millis::MIN, ..Self::default() }
    }

    fn record(&mut self, entry: &LogEntry, at: Millis, axis: Axis) {
        let cell = axis.part(at, CELLS);
        let wait_ends = at.saturating_add_unsigned(entry.wait_ms.unwrap_or(0));
        self.activity.add(entry);
        self.last_cell = self.last_cell.max(cell);
        match entry.event {
            LogEvent::Attempt => {
                let column = &mut self.columns[axis.column(at)];
                if entry.class.is_some() {
                    column.failed += 1;
                } else {
                    column.answered += 1;
                    // A run that was interrupted never logs that its circuit closed.
                    if at >= self.pause_ends {
                        self.open.set(cell, None);
                    }
                }
            }
            LogEvent::Wait => {
                let track = if entry.url.is_some() { &mut self.backing_off } else { &mut self.waiting };
                track.fill(cell, axis.part(wait_ends, CELLS), ());
            }
            LogEvent::Pace => self.pace.set(cell, entry.rate.filter(|&rate| rate > 0.0)),
            LogEvent::Circuit => {
                self.open.switch(cell, entry.state.as_deref() == Some("open"));
                self.pause_ends = wait_ends;
            }
            LogEvent::Network => {}
        }
    }

    fn finish(mut self, domain: &str, axis: Axis, offline: &Track<()>) -> Lane {
        self.open.set(self.last_cell, None);
        self.pace.set(self.last_cell, None);
        let peak = self.columns.iter().map(|column| column.answered + column.failed).max().unwrap_or(0);
        let bars = self.columns.iter().enumerate().flat_map(|(column, &Column { answered, failed })| {
            axis.stack(column, [("answered".into(), answered), ("failed".into(), failed)], peak + peak.div_ceil(6))
        });
        let tracks =
            [(offline, "offline"), (&self.open, "open"), (&self.waiting, "held"), (&self.backing_off, "backoff")];
        Lane {
            domain: safe_excerpt(domain),
            activity: self.activity,
            bars: bars.collect(),
            peak,
            bands: tracks.into_iter().flat_map(|(track, style)| track.bands(style)).collect(),
            pace: self.pace.pace(),
        }
    }
}

impl Timeline {
    pub fn read(log: &Log, axis: Axis) -> anyhow::Result<Self> {
        let chosen = log.domains.top(LANES).into_iter();
        let mut recorders: Vec<_> = chosen.map(|(domain, _)| (domain, Recorder::new(axis))).collect();
        let mut offline = Track::default();
        each_entry(&log.source, |entry, at| {
            if entry.event == LogEvent::Network {
                offline.switch(axis.part(at, CELLS), entry.state.as_deref() == Some("down"));
            } else if let Some((_, recorder)) =
                recorders.iter_mut().find(|(name, _)| Some(*name) == entry.domain.as_deref())
            {
                recorder.record(entry, at, axis);
            }
        })?;
        offline.set(CELLS - 1, None);
        let lanes = recorders.into_iter().map(|(domain, recorder)| recorder.finish(domain, axis, &offline));
        Ok(Self { axis, lanes: lanes.collect(), partial: log.domains.iter().nth(LANES).is_some() })
    }

    pub fn shows(&self, style: &str) -> bool {
        self.lanes.iter().flat_map(|lane| &lane.bands).any(|band| band.style == style)
    }

    pub fn shows_pace(&self) -> bool {
        self.lanes.iter().any(|lane| lane.pace.is_some())
    }
}
