//! Replies are processed with the settings of a command line, and without a socket.

mod chains;
mod graphs;
mod run;

use http::HeaderMap;
use serde_json::{Value, json};

use super::*;
use crate::cli::{Config, resolve};
use crate::job::{AddressSpace, Job, Target, parse_url};
use crate::recipe::Visit;
use crate::settings::Settings;

/// One job of a run.
pub struct Case {
    settings: Settings,
    pub job: Job,
}

impl Case {
    pub fn new(flags: &str, url: &str) -> Self {
        Self { settings: settings(flags), job: Job { url: url.into(), ..Job::default() } }
    }

    pub fn reply(&self, reply: Reply) -> Result<Verdict, Box<FetchError>> {
        let mut job = self.job.clone();
        let target = self.settings.usual.recipe.start(&mut job, parse_url(&self.job.url).unwrap());
        let step = self.settings.usual.recipe.step(&job.step).unwrap();
        let context =
            Context { visit: Visit { step, job: &job, key: job.key(), target: &target }, settings: &self.settings };
        process_reply(&context, reply, false).map_err(|error| match error {
            AttemptError::Failed(error) | AttemptError::LoggedOut(error) => error,
            _ => panic!("a reply can only fail"),
        })
    }

    pub fn plan(&self, reply: Reply) -> Plan {
        let Verdict::Page(plan) = self.reply(reply).unwrap() else { panic!("it is not a page") };
        *plan
    }
}

fn settings(flags: &str) -> Settings {
    // Reading the system's certificates would take longer than the test.
    resolve::settings(&Config::of(crate::cli::typed(&format!("{flags} --insecure"))).unwrap()).unwrap()
}

fn process_reply(context: &Context<'_>, reply: Reply, is_confirmed: bool) -> Result<Verdict, AttemptError> {
    let loaded = match &reply {
        Reply::Page(page) => Loaded::Memory { bytes: page.load(u64::MAX).ok().unwrap(), gunzipped: None },
        _ => Loaded::Nothing,
    };
    let exchange = Exchange { is_confirmed, ..Exchange::new(Ok(reply), Default::default()).ok().unwrap() };
    process(context, &exchange, &Content::decode(&loaded, u64::MAX, None, None))
}

pub fn page(body: &str) -> Reply {
    Reply::Page(Response::in_memory(200, HeaderMap::new(), body.to_owned().into()))
}

fn failure(status: u16) -> Reply {
    Reply::Failed(Box::new(FetchError::new(Class::of_status(status).0, Some(status), "")))
}

fn fields(plan: &Plan) -> Value {
    plan.rows.iter().map(|row| Value::from(row.fields.clone())).collect()
}

fn jobs(plan: &Plan) -> Vec<String> {
    plan.jobs.iter().map(|(_, job)| format!("{} {}", job.step, job.url).trim().into()).collect()
}

#[test]
fn null_items_beside_an_error_are_not_rows() {
    for flags in ["", "--select-json id=$.node.id", "--page-param page", "--cursor after=$.end"] {
        let case = Case::new(&format!("--each-json $.items[*] {flags}"), "http://a.test/");
        let failure = |items: &str, errors: &str| {
            let body = format!(r#"{{"items": [{items}], "errors": [{errors}], "end": "b"}}"#);
            case.reply(page(&body)).err().map(|error| error.failure.class)
        };
        assert_eq!(failure("null, null", "\"busy\""), Some(Class::Content), "{flags}");
        assert_eq!(failure(r#"{"node": null}"#, "\"busy\""), Some(Class::Content), "{flags}");
        assert_eq!(failure(r#"null, {"node": {"id": 1}}"#, "\"hidden\""), None, "{flags}");
        assert_eq!(failure(r#"{"node": {"id": null, "name": "Tea"}}"#, "\"hidden\""), None, "{flags}");
        assert_eq!(failure("null", ""), None, "{flags}");
    }
}

#[test]
fn a_listing_leads_to_its_next_page_and_to_the_step_that_completes_its_rows() {
    let flags = "--each li --select name=b --next .next --detail a --detail-select upc=i";
    let mut case = Case::new(flags, "http://a.test/");
    let plan = case.plan(page("<li><b>one</b><a href=/1></a><li><b>two</b></li><a class=next href=?page=2></a>"));
    assert_eq!(fields(&plan), json!([{"name": "two", "upc": null}]));
    assert_eq!(jobs(&plan), ["http://a.test/?page=2", "detail http://a.test/1"]);
    case.job = plan.jobs[1].1.clone();
    assert_eq!(fields(&case.plan(page("<i>U1</i>"))), json!([{"name": "one", "upc": "U1"}]));
}

#[test]
fn detail_links_that_differ_only_in_their_login_share_a_job() {
    let case = Case::new("--each a --detail :scope --detail-select upc=i", "http://a.test/");
    let plan = case.plan(page("<a href=/1></a><a href=//guest@a.test/1></a>"));
    assert_eq!(jobs(&plan), ["detail http://a.test/1"]);
    assert_eq!(plan.jobs[0].1.carried_rows().len(), 2);
}

#[test]
fn a_site_without_robots_txt_leads_to_the_usual_sitemap_and_that_to_the_main_step() {
    let mut case = Case::new("--sitemap --exclude /b", "http://a.test/");
    case.job = case.plan(failure(404)).jobs.remove(0).1;
    assert_eq!((&*case.job.step, &*case.job.url), ("sitemap", "http://a.test/sitemap.xml"));
    assert_eq!(jobs(&case.plan(page("http://a.test/a\nhttp://a.test/b"))), ["http://a.test/a"]);
}

#[test]
fn a_listed_url_that_is_redirected_to_an_excluded_one_fails() {
    let case = Case::new("--crawl --exclude /delete", "http://a.test/");
    let redirect = |to| case.reply(Reply::Redirect(302, http::HeaderValue::from_static(to)));
    assert!(matches!(redirect("/keep"), Ok(Verdict::Redirect(target)) if target.url.path() == "/keep"));
    assert!(redirect("/delete").is_err_and(|error| error.error.contains("matches --exclude")));
}

#[test]
fn rows_that_would_not_fit_in_their_detail_pages_dead_letter_are_refused() {
    let case = Case::new("--each a --select-page all=p --detail :scope", "http://a.test/");
    let listing = |items| page(&format!("<p>{}</p>{}", "x".repeat(1 << 20), "<a href=/1></a>".repeat(items)));
    assert!(case.plan(listing(4)).jobs[0].1.memory() > 4 << 20);
    assert!(case.reply(listing(9)).is_err_and(|error| error.failure.class == Class::TooLarge));
}

#[test]
fn a_saved_page_cannot_name_its_way_into_a_private_network() {
    let case = Case::new("--each a --detail :scope --detail-select t=h1", "http://a.test/");
    let job = Job { url: "file:///page.html".into(), ..Job::default() };
    let step = case.settings.usual.recipe.first();
    for (base, link, expected) in [
        ("http://10.0.0.1/", "/a", AddressSpace::Public),
        ("http://localhost:81/", "http://10.0.0.1/", AddressSpace::Public),
        ("http://localhost:81/", "http://localhost:82/", AddressSpace::Public),
        ("http://localhost:81/", "/a", AddressSpace::Private),
    ] {
        let target = Target::new(base.parse().unwrap());
        let visit = Visit { step, job: &job, key: job.key(), target: &target };
        let mut planner = Planner::new(visit);
        planner.add_url(target.url.join(link).unwrap(), "");
        let Verdict::Page(plan) = Verdict::Page(Box::new(planner.plan)).begun_at(None, visit) else { unreachable!() };
        assert_eq!(plan.jobs[0].1.lineage.as_ref().unwrap().began_at, Some(expected), "{base} {link}");
    }
}

#[test]
fn json_that_is_cut_off_is_not_a_page_without_items() {
    let case = Case::new("--each $.items[*]", "http://a.test/");
    assert!(case.reply(page(r#"{"items": [{"id": 1}, {"i"#)).is_err_and(|error| error.error.contains("cut off")));
    assert!(case.reply(page("[not JSON")).is_ok());
}
