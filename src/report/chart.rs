//! The geometry of the charts. Every position is a percentage, so a chart stretches to any screen while its labels,
//! which are HTML, keep their size.

use std::collections::BTreeMap;
use std::fmt;

use super::index::Row;
use super::time::{self, DAY, MINUTE, Millis, Span};
use crate::policy::class::Class;
use crate::text::count;

const MAX_COLUMNS: i64 = 72;
const MAX_TICKS: i64 = 9;

#[derive(Clone, Copy)]
pub struct Percent(pub f64);

impl Percent {
    pub fn of(part: u64, whole: u64) -> Self {
        Self(100.0 * part as f64 / whole.max(1) as f64)
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", (self.0 * 100.0).round() / 100.0)
    }
}

pub struct Tick {
    pub x: Percent,
    pub label: String,
}

pub struct Bar {
    /// The CSS class that colours it.
    pub style: String,
    pub x: Percent,
    pub y: Percent,
    pub width: Percent,
    pub height: Percent,
    pub tip: String,
}

/// A span of time, cut into columns of a round length.
#[derive(Clone, Copy)]
pub struct Axis {
    start: Millis,
    step: Millis,
    pub columns: usize,
}

/// The shortest round length that cuts `length` into at most `parts`.
fn round_step(length: Millis, parts: i64) -> Millis {
    let seconds = [1, 2, 5, 10, 15, 30].map(|seconds| seconds * 1000);
    let minutes = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720].map(|minutes| minutes * MINUTE);
    let mut steps = [100, 250, 500].into_iter().chain(seconds).chain(minutes);
    steps.find(|step| step * parts >= length).unwrap_or((length / parts / DAY + 1) * DAY)
}

impl Axis {
    pub fn over(span: Span) -> Self {
        // Around a single instant there would be one column, as wide as the page.
        let span = span.widened((4000 - span.length()).max(0) / 2);
        let step = round_step(span.length(), MAX_COLUMNS);
        let start = span.from - span.from.rem_euclid(step);
        Self { start, step, columns: ((span.to - start) / step + 1) as usize }
    }

    fn length(&self) -> Millis {
        self.step * self.columns as i64
    }

    /// Which of `parts` equal parts holds `at`.
    pub fn part(&self, at: Millis, parts: usize) -> usize {
        let part = i128::from(at.saturating_sub(self.start).max(0)) * parts as i128 / i128::from(self.length());
        part.min(parts as i128 - 1) as usize
    }

    pub fn column(&self, at: Millis) -> usize {
        self.part(at, self.columns)
    }

    pub fn step(&self) -> String {
        time::duration(self.step)
    }

    fn label(&self, at: Millis, precision: Millis) -> String {
        let pattern = match precision {
            ..MINUTE => "%H:%M:%S",
            _ if self.length() <= DAY => "%H:%M",
            MINUTE..DAY => "%b %-d %H:%M",
            _ => "%Y-%m-%d",
        };
        time::format(at, pattern)
    }

    pub fn ticks(&self) -> Vec<Tick> {
        let every = round_step(self.length(), MAX_TICKS).max(1000);
        let first = self.start - self.start.rem_euclid(every);
        let ticks = (0..=MAX_TICKS + 1).map(|index| first + index * every).map(|at| Tick {
            x: Percent(100.0 * (at - self.start) as f64 / self.length() as f64),
            label: self.label(at, every),
        });
        // A label at the very edge would hang over it.
        ticks.filter(|tick| (3.0..=96.0).contains(&tick.x.0)).collect()
    }

    /// One column's bars, from the bottom up, on a scale that ends at `top`.
    pub fn stack(&self, column: usize, parts: impl IntoIterator<Item = (String, u64)>, top: u64) -> Vec<Bar> {
        let width = 100.0 / self.columns as f64;
        let x = Percent((column as f64 + 0.08) * width);
        let when = self.label(self.start + column as i64 * self.step, self.step);
        let mut y = 100.0;
        let mut bars = Vec::new();
        for (style, number) in parts.into_iter().filter(|&(_, number)| number > 0) {
            let height = Percent::of(number, top);
            y -= height.0;
            let tip = format!("{when}: {} {style}", count(number));
            bars.push(Bar { style, x, y: Percent(y), width: Percent(0.84 * width), height, tip });
        }
        bars
    }
}

/// Dead letters over time, stacked by class.
pub struct Histogram {
    pub axis: Axis,
    pub top: u64,
    pub bars: Vec<Bar>,
}

impl Histogram {
    pub fn new(rows: &[Row], axis: Axis) -> Self {
        let mut columns = vec![BTreeMap::<Class, u64>::new(); axis.columns];
        for row in rows {
            *columns[axis.column(row.span.to)].entry(row.class).or_default() += 1;
        }
        let top = round_top(columns.iter().map(|classes| classes.values().sum()).max().unwrap_or(0));
        let stacks = columns.into_iter().enumerate().flat_map(|(column, classes)| {
            axis.stack(column, classes.into_iter().map(|(class, failed)| (class.to_string(), failed)), top)
        });
        Self { axis, top, bars: stacks.collect() }
    }
}

/// A round, even number no less than `highest`, so that the scale's middle is whole too.
fn round_top(highest: u64) -> u64 {
    let unit = (10_u64.pow(highest.max(1).ilog10()) / 5).max(2);
    highest.max(1).next_multiple_of(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_span_gets_a_readable_number_of_columns_and_ticks() {
        for length in [0, 1, 15_000, 61_000, 8 * 60 * MINUTE, 3 * DAY, 36 * DAY + 1, 3_000_000 * DAY] {
            let span = Span { from: -1_234_567, to: length - 1_234_567 };
            let axis = Axis::over(span);
            assert!((24..=74).contains(&axis.columns), "{length}: {}", axis.columns);
            assert!((2..=9).contains(&axis.ticks().len()), "{length}");
            assert!(axis.start <= span.from && span.to < axis.start + axis.length());
            assert_eq!((axis.column(Millis::MIN), axis.column(Millis::MAX)), (0, axis.columns - 1));
        }
    }

    #[test]
    fn a_scale_ends_on_a_round_even_number() {
        assert_eq!([0, 1, 7, 11, 101, 52_300].map(round_top), [2, 2, 8, 12, 120, 54_000]);
    }
}
