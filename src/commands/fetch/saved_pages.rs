//! Pages that were saved from a browser, and are named on the command line.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use url::Url;

use crate::job::Job;
use crate::page::{Document, Selector, text};
use crate::recipe::Step;
use crate::settings::Settings;
use crate::source::local::Candidate;

/// A page names its own URL in its head, which may follow long styles and scripts.
const SEARCHED_BYTES: u64 = 2 << 20;

/// Separates the arguments that are saved pages from the others. In a run that extracts nothing, there are none.
pub fn partition(inputs: &[PathBuf], settings: &Settings) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let first = settings.usual.recipe.first();
    let extracts = settings.steps().any(Step::extracts) && first.gives_rows();
    let (pages, others): (Vec<_>, _) = inputs.iter().cloned().partition(|path| extracts && is_saved_page(path));
    ensure!(
        pages.is_empty() || first.file_names.is_none(),
        "--download saves what is fetched, and a saved page is a file already; drop --download"
    );
    ensure!(
        pages.is_empty() || first.rendering.is_none(),
        "a saved page is read as it is, without a browser; give its URL instead, or drop --render"
    );
    Ok((pages, others))
}

pub fn is_saved_page(path: &Path) -> bool {
    let is_html = path.extension().is_some_and(|it| ["html", "htm"].iter().any(|name| it.eq_ignore_ascii_case(name)));
    is_html && path.is_file()
}

pub fn candidate(path: &Path) -> Result<Candidate> {
    let read = || {
        let file_url = Url::from_file_path(path.canonicalize()?).ok().context("it has no file URL")?;
        let mut bytes = Vec::new();
        File::open(path)?.take(SEARCHED_BYTES).read_to_end(&mut bytes)?;
        let job = Job { url: file_url.to_string(), source: path.display().to_string(), ..Job::default() };
        let saved_from = Some(own_url(&bytes, &file_url).unwrap_or(file_url));
        anyhow::Ok(Candidate { job: job.into(), fault: None, saved_from })
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The page's canonical URL, or else its `<base>`.
fn own_url(page: &[u8], file_url: &Url) -> Option<Url> {
    let text = text::decode(page, Some("text/html"), None).text?;
    let document = Document::new(Some(&text), Some("text/html"), file_url);
    let link = |css| document.links(&Selector::parse_link(css).ok()?).ok()?.into_iter().next();
    link("link[rel~=canonical i]").or_else(|| link("base[href]"))
}
