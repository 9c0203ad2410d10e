//! A whole run without sockets: a queue, one retry, and dead letters.

use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};

use http::{HeaderMap, HeaderValue};
use serde_json::Value;
use url::Url;

use super::{failure, process_reply, settings};
use crate::job::{Job, JobKey, parse_url};
use crate::policy::class::Class;
use crate::process::{self, Admission, Context, KnownKeys, Plan, Verdict};
use crate::recipe::Visit;
use crate::settings::Settings;
use crate::transport::http::body::Response;
use crate::transport::{AttemptError, Reply};

/// A status, and the body or the redirect's location.
pub type Answer = (u16, String);

pub struct Run {
    settings: Settings,
    keys: RefCell<HashSet<JobKey>>,
    waiting: VecDeque<Job>,
    pub letters: Vec<(Job, Class)>,
    /// The `id` field of each row.
    pub ids: Vec<u32>,
    pub requests: usize,
}

impl KnownKeys for Run {
    fn is_new(&self, key: JobKey) -> bool {
        self.keys.borrow_mut().insert(key)
    }

    fn is_known(&self, key: JobKey) -> bool {
        self.keys.borrow().contains(&key)
    }
}

impl Run {
    pub fn new(flags: &str, url: &str) -> Self {
        let settings = settings(flags);
        let job = Job { url: url.into(), ..Job::default() };
        let keys = RefCell::new([job.key()].into());
        Self { settings, keys, waiting: [job].into(), letters: Vec::new(), ids: Vec::new(), requests: 0 }
    }

    /// Runs the waiting jobs and those of the dead letters. `site` is given each request's URL and body.
    pub fn finish(&mut self, mut site: impl FnMut(&Url, &str) -> Answer) {
        self.waiting.extend(self.letters.drain(..).map(|(job, _)| job));
        while let Some(job) = self.waiting.pop_front() {
            // A job must hold all that it needs, as it does in the journal.
            let job: Job = serde_json::from_str(&serde_json::to_string(&job).unwrap()).unwrap();
            let mut plan = match self.fetch(job.clone(), &mut site) {
                Ok(plan) => plan,
                Err(class) => {
                    self.letters.push((job, class));
                    continue;
                }
            };
            match process::admit(&mut plan, &job, false, self) {
                Admission::Dropped(_) => {}
                Admission::Incomplete(_) => self.letters.push((job, Class::Incomplete)),
                Admission::Page { is_copy, .. } => {
                    let id = |id: &Value| id.as_str().map_or_else(|| id.to_string(), String::from).parse::<u32>();
                    self.ids.extend(plan.rows.iter().filter(|_| !is_copy).map(|row| id(&row.fields["id"]).unwrap()));
                    self.waiting.extend(plan.jobs.into_iter().map(|(_, job)| job));
                }
            }
        }
    }

    fn fetch(&mut self, mut job: Job, site: &mut impl FnMut(&Url, &str) -> Answer) -> Result<Plan, Class> {
        let recipe = &self.settings.usual.recipe;
        let url = parse_url(&job.url).unwrap();
        let mut target = recipe.start(&mut job, url);
        let mut may_retry = true;
        loop {
            self.requests += 1;
            assert!(self.requests < 3000, "the run does not end");
            let visit = Visit { step: recipe.step(&job.step).unwrap(), job: &job, key: job.key(), target: &target };
            let context = Context { visit, settings: &self.settings };
            let (status, text) = site(visit.url(), &visit.payload().unwrap().body.unwrap_or_default().1);
            let reply = match status {
                200..300 => Reply::Page(Response::in_memory(status, HeaderMap::new(), text.into())),
                300..400 => Reply::Redirect(status, HeaderValue::try_from(text).unwrap()),
                _ => failure(status),
            };
            match process_reply(&context, reply, status == 200 && !may_retry) {
                Ok(Verdict::Page(plan)) => return Ok(*plan),
                Ok(Verdict::Redirect(to)) => target = *to,
                Err(AttemptError::Failed(_)) if std::mem::take(&mut may_retry) => {}
                Err(AttemptError::Failed(error)) => {
                    return process::given_up(&context, status, None).unwrap().ok_or(error.failure.class);
                }
                _ => panic!("a reply is a page, a redirect or a failure"),
            }
        }
    }

    pub fn sorted_ids(&self) -> Vec<u32> {
        let mut ids = self.ids.clone();
        ids.sort_unstable();
        ids
    }
}

/// The number in a query parameter.
pub fn number(url: &Url, name: &str) -> Option<u32> {
    url.query_pairs().find(|(key, _)| key == name)?.1.parse().ok()
}
