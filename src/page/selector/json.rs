//! `$.path`.

use std::sync::Arc;

use anyhow::Result;

use super::query::{Finds, Match, Query, Scope};
use crate::page::budget::TooComplex;
use crate::page::json::JsonPath;

pub fn parse(text: &str) -> Option<Result<Arc<dyn Query>>> {
    text.starts_with('$').then(|| parse_path(text))
}

pub fn parse_path(text: &str) -> Result<Arc<dyn Query>> {
    Ok(Arc::new(JsonPath::parse(text)?))
}

impl Query for JsonPath {
    fn finds(&self) -> Finds {
        Finds::Json
    }

    fn find(&self, scope: &Scope, visit: &mut dyn FnMut(Match) -> bool) -> Result<(), TooComplex> {
        self.matches(scope.json()?)?.into_iter().all(|value| visit(Match::Json(value)));
        Ok(())
    }
}
