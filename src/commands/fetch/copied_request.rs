//! What `--curl` means for a command's list.

use anyhow::{Context, Result};

use crate::commands::setup::Setup;
use crate::console::Console;
use crate::curl::CurlCommand;
use crate::template::Template;

/// The copied URL as the template for a list's rows, if the request has placeholders for them. Otherwise the list's own
/// URLs take its place, and this returns `None`.
pub fn url_template(copied: &CurlCommand, setup: &Setup) -> Result<Option<Template>> {
    let settings = &setup.settings;
    let template = Template::url(&copied.url).context("bad URL in --curl")?;
    let is_column = |name: &str| settings.cursor_names().all(|cursor| cursor != name);
    if template.names().chain(settings.usual.recipe.first().request.names()).any(is_column) {
        return Ok(Some(template));
    }
    if let Some(origin) = settings.usual.request.copied_origin.as_ref().filter(|_| !setup.config.watch.quiet) {
        let origin = origin.ascii_serialization();
        Console::default().note(&format!("the listed URLs replace that of --curl, whose secrets go only to {origin}"));
    }
    Ok(None)
}
