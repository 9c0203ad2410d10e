//! What a site's replies are usually like. A reply that differs from them shows a sign.

use super::look::{Data, Fingerprint, Format, Look, Sign};

/// This many of the latest replies are compared with a new one, and this many templates are known as usual.
const RECENT: usize = 8;
const TEMPLATES: usize = 4;
/// No reply is unusual until its step has had this many pages from the site.
pub const FEWEST_PAGES: u32 = 4;
/// After this many pages that were all JSON, a step is taken to read an API.
const API_PAGES: u32 = 8;

#[derive(Clone, Copy, Default)]
struct Template {
    first: Fingerprint,
    shortest: u32,
    longest: u32,
    /// Its pages have had different bodies, so it is a real template and not one page.
    has_varied: bool,
    /// Its latest page had its end tags.
    is_closed: bool,
}

/// The pages that the site has given for one step.
#[derive(Clone, Copy, Default)]
struct StepPages {
    step: u8,
    count: u32,
    has_non_json: bool,
}

#[derive(Default)]
pub struct UsualReplies {
    pages: u32,
    has_data: bool,
    steps: Vec<StepPages>,
    /// How many of the pages had a body of their own.
    distinct_pages: u32,
    /// The body and the job of each of the latest replies, as a ring.
    recent: [(u32, u32); RECENT],
    next_recent: u8,
    /// The latest first.
    templates: [Template; TEMPLATES],
    templates_seen: u32,
}

impl UsualReplies {
    pub fn pages(&self) -> u32 {
        self.pages
    }

    /// How many other jobs have lately had this very reply.
    pub fn others_with(&self, look: &Look) -> usize {
        self.recent.iter().filter(|&&(body, job)| body == look.fingerprint.body && job != look.job).count()
    }

    pub fn is_cut_off(&self, look: &Look) -> bool {
        let is_closed = |usual: &Template| usual.is_closed && usual.first.has_template_of(look.fingerprint);
        look.is_closed == Some(false) && look.sign.is_none() && self.templates.iter().any(is_closed)
    }

    /// The strongest sign that the reply shows, by itself or beside the usual ones.
    pub fn sign_of(&self, look: &Look) -> Option<Sign> {
        let len = look.fingerprint.len;
        let usual = self.templates.iter().find(|usual| usual.first.has_template_of(look.fingerprint));
        let has_usual_length =
            usual.is_some_and(|it| !is_far_above(it.shortest, len) && !is_far_above(len, it.longest));
        // A site may well have one page at two URLs, or redirect two URLs to one.
        let is_likely_twice = look.format == Format::Redirect || usual.is_some_and(|usual| usual.has_varied);
        // Pages that are all alike and then change together have not differed from each other.
        let have_differed = self.distinct_pages > (self.pages / 2).max(1);
        let step = self.steps.iter().find(|pages| pages.step == look.step).copied().unwrap_or_default();
        let is_uniform = step.count >= FEWEST_PAGES && self.pages >= FEWEST_PAGES * self.templates_seen;
        let was_api = !step.has_non_json && step.count >= if look.data == Data::Blank { 1 } else { API_PAGES };
        match look.data {
            _ if look.sign.is_some() => look.sign,
            Data::Answer => None,
            Data::Blank | Data::NotAsked if look.format == Format::Html && was_api => Some(Sign::WrongType),
            Data::Blank if self.has_data => Some(Sign::Blank),
            _ if have_differed && self.others_with(look) > usize::from(is_likely_twice) => Some(Sign::Repeated),
            _ if look.is_short && is_uniform && !has_usual_length => Some(Sign::Unusual),
            _ => None,
        }
    }

    /// Notes any reply, in doubt or not.
    pub fn add_recent(&mut self, look: &Look) {
        let reply = (look.fingerprint.body, look.job);
        if !self.recent.contains(&reply) {
            self.recent[usize::from(self.next_recent)] = reply;
            self.next_recent = (self.next_recent + 1) % RECENT as u8;
        }
    }

    /// Notes a page that showed no sign.
    pub fn add_page(&mut self, look: &Look) {
        let page = look.fingerprint;
        self.distinct_pages = self.distinct_pages.saturating_add(u32::from(self.others_with(look) == 0));
        self.pages = self.pages.saturating_add(1);
        self.has_data |= matches!(look.data, Data::Fields | Data::Answer);
        let place = self.steps.iter().position(|pages| pages.step == look.step).unwrap_or_else(|| {
            self.steps.reserve_exact(1);
            self.steps.push(StepPages { step: look.step, ..StepPages::default() });
            self.steps.len() - 1
        });
        self.steps[place].count = self.steps[place].count.saturating_add(1);
        self.steps[place].has_non_json |= look.format != Format::Json;
        let place = self.templates.iter().position(|usual| usual.first.has_template_of(page));
        self.templates[..=place.unwrap_or(TEMPLATES - 1)].rotate_right(1);
        let usual = &mut self.templates[0];
        if place.is_none() {
            *usual = Template { first: page, shortest: page.len, longest: page.len, ..Template::default() };
            self.templates_seen = self.templates_seen.saturating_add(1).min(u32::MAX / FEWEST_PAGES);
        }
        usual.shortest = usual.shortest.min(page.len);
        usual.longest = usual.longest.max(page.len);
        usual.is_closed = look.is_closed == Some(true);
        usual.has_varied |= usual.first.body != page.body;
    }
}

/// Whether one length is a third above another, and by more than a word or two.
fn is_far_above(len: u32, other: u32) -> bool {
    len.saturating_sub(other) > (other / 3).max(16)
}
