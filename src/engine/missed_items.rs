//! The last step of a run with `--changes`: it looks for the stored items that the run has not seen, and with `--key`
//! writes them as gone. These rows are committed like a job's, before the file takes the run's changes.

use std::collections::BTreeMap;

use anyhow::Result;

use super::pipeline::Pipeline;
use super::recorder::Recorder;
use crate::changes::{ItemCounts, Update};
use crate::job::JobKey;
use crate::recipe::Step;
use crate::store::{Completion, JobOutcome, Rows};
use crate::watch::event::Event;

/// One completion holds at most this many items, and about this many bytes of records.
const BATCH_ITEMS: usize = 1000;
const BATCH_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Batch {
    rows: Rows,
    update: Update,
}

pub async fn record(recorder: &mut Recorder<'_>, pipeline: &Pipeline) -> Result<()> {
    let Some(file) = recorder.items.file.clone() else { return Ok(()) };
    let settings = recorder.settings.clone();
    // A detail step has the shape of the step whose rows it completes, and domains may differ only in their selection.
    let mut steps: BTreeMap<u32, Vec<&Step>> = BTreeMap::new();
    for step in settings.steps().filter(|step| step.tracking.has_items) {
        steps.entry(step.tracking.shape()).or_default().push(step);
    }
    let stored = file.items()?;
    let mut batch = Batch::default();
    for start in file.starts(0..=u64::MAX)? {
        let start = start?;
        if !recorder.items.is_current(&start) {
            continue;
        }
        if settings.has_key() && !recorder.items.has_read_all(&start) {
            recorder.watch.emit(&Event::Items(&ItemCounts { incomplete_starts: 1, ..ItemCounts::default() }));
        }
        for (&shape, steps) in &steps {
            for item in stored.of(start.id, shape)? {
                let item = item?;
                let step = steps.iter().find(|step| step.tracking.selection == item.selection).unwrap_or(&steps[0]);
                let Some(missed) = recorder.items.review(&start, &step.tracking, &item) else { continue };
                batch.update.items.push(missed.update);
                if let Some(values) = missed.last_values {
                    pipeline.encode_gone(step, item.key, values, &mut batch.rows);
                    recorder.watch.emit(&Event::Gone { step: &step.table });
                }
                if batch.update.items.len() >= BATCH_ITEMS || batch.rows.bytes.len() >= BATCH_BYTES {
                    write(recorder, std::mem::take(&mut batch)).await?;
                }
            }
        }
    }
    write(recorder, batch).await
}

async fn write(recorder: &mut Recorder<'_>, Batch { rows, update }: Batch) -> Result<()> {
    if update.is_empty() {
        return Ok(());
    }
    let mut completion = Completion::new(JobKey::of_url("missed items"), JobOutcome::Succeeded(rows));
    recorder.items.attach(&mut completion, update)?;
    recorder.writer.write(completion);
    while recorder.writer.is_behind() {
        recorder.writer.changed().await?;
    }
    Ok(())
}
