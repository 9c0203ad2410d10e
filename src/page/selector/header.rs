//! `%header{NAME}`: each value of a response header.

use std::sync::Arc;

use anyhow::{Context, Result};
use http::HeaderName;

use super::query::{Finds, Match, Query, Scope};
use crate::page::budget::TooComplex;

pub fn parse(text: &str) -> Option<Result<Arc<dyn Query>>> {
    let name = text.strip_prefix('%')?.strip_prefix("header{").and_then(|rest| rest.strip_suffix('}'));
    let name = name.and_then(|name| name.trim().parse::<HeaderName>().ok());
    let query = name.map(|name| Arc::new(name) as _);
    Some(query.context("write a header as %header{NAME}, such as %header{X-Total-Count}"))
}

impl Query for HeaderName {
    fn finds(&self) -> Finds {
        Finds::Values
    }

    fn depends_on_item(&self) -> bool {
        false
    }

    fn find(&self, scope: &Scope, visit: &mut dyn FnMut(Match) -> bool) -> Result<(), TooComplex> {
        let mut values = scope.document.headers.into_iter().flat_map(|headers| headers.get_all(self));
        values.all(|value| visit(Match::Json(&String::from_utf8_lossy(value.as_bytes()).trim().into())));
        Ok(())
    }
}
