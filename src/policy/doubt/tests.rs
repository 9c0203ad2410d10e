//! One site's replies, one at a time. The scheduler's simulation tests the checks under load.

use super::*;

const ACCEPTED: Judgement = Judgement::Accept { is_control: false };
const WALL: Fingerprint = Fingerprint { shape: 9 << 4, body: 999, len: 100 };

fn page(job: u32) -> Look {
    let fingerprint = Fingerprint { shape: 1, body: job, len: 5000 };
    Look { fingerprint, job, format: Format::Html, data: Data::Fields, is_repeatable: true, ..Look::default() }
}

fn blank(job: u32) -> Look {
    Look { fingerprint: Fingerprint { body: job + 100, ..WALL }, data: Data::Blank, ..page(job) }
}

fn site_with(pages: impl Iterator<Item = Look>) -> SiteReplies {
    let mut site = SiteReplies::default();
    pages.for_each(|page| assert!(matches!(site.judge(&page, &mut None, false), Judgement::Accept { .. })));
    site
}

fn site() -> SiteReplies {
    site_with((1..=5).map(page))
}

/// Gives `look` twice for a job, with `control` as the reply to the controls, and returns the judgement of a third.
fn after_check(site: &mut SiteReplies, look: Look, control: Look) -> Judgement {
    let mut doubt = None;
    assert!(matches!(site.judge(&look, &mut doubt, false), Judgement::Doubt(_, Remedy::Check)));
    site.check = Some(Check::Job);
    doubt.as_mut().unwrap().is_checked = true;
    site.judge(&look, &mut doubt, true);
    while matches!(site.check, Some(Check::Controls { .. })) {
        site.judge_control(&control);
    }
    site.check = None;
    site.judge(&look, &mut None, false)
}

#[test]
fn a_blank_page_is_real_if_the_control_works_and_a_refusal_if_the_control_is_blank_too() {
    let mut honest = site();
    assert_eq!(after_check(&mut honest, blank(10), page(1)), ACCEPTED);
    assert_eq!(honest.judge(&blank(11), &mut None, false), ACCEPTED);
    assert_eq!(after_check(&mut site(), blank(10), blank(0)), Judgement::Doubt(Sign::Blank, Remedy::Refusal));
}

#[test]
fn a_trusted_shape_is_doubted_again_once_a_job_that_had_it_gives_data() {
    let mut site = site();
    let mut waiting = None;
    site.judge(&blank(20), &mut waiting, false);
    after_check(&mut site, blank(10), page(1));
    site.judge(&page(20), &mut waiting, false);
    assert_eq!(site.judge(&blank(11), &mut None, false), Judgement::Doubt(Sign::Blank, Remedy::Refusal));
}

#[test]
fn a_block_page_is_only_a_page_at_its_own_url() {
    let own = Look { fingerprint: WALL, sign: Some(Sign::BlockPage), ..blank(10) };
    let rejected = Judgement::Reject(Sign::BlockPage);
    assert_eq!(after_check(&mut site(), Look { is_indirect: true, ..own }, page(1)), rejected);
    let mut site = site();
    assert_eq!(after_check(&mut site, own, page(1)), ACCEPTED);
    assert_eq!(site.judge(&Look { job: 11, ..own }, &mut None, false), rejected);
}

#[test]
fn without_a_control_only_strong_signs_count_and_retries_decide() {
    let mut site = site_with((1..=5).map(|job| Look { is_repeatable: false, ..page(job) }));
    assert!(matches!(
        site.judge(&Look { is_repeatable: false, ..blank(9) }, &mut None, false),
        Judgement::Accept { .. }
    ));
    let fingerprint = Fingerprint { shape: 8 << 4, ..WALL };
    let failed = Look { fingerprint, sign: Some(Sign::Rejected), ..blank(10) };
    let mut doubt = None;
    let judgements = [(); 2].map(|()| site.judge(&failed, &mut doubt, false));
    assert_eq!(judgements, [Judgement::Doubt(Sign::Rejected, Remedy::Retry(0)), Judgement::Reject(Sign::Rejected)]);
}

#[test]
fn the_signs_that_depend_on_the_site() {
    let sign = |site: &mut SiteReplies, look: Look| match site.judge(&look, &mut None, false) {
        Judgement::Doubt(sign, _) => Some(sign),
        _ => None,
    };
    let plain = |job| Look { data: Data::NotAsked, ..page(job) };
    let wall = Look { fingerprint: WALL, is_short: true, ..plain(10) };
    assert_eq!(sign(&mut site_with((1..=5).map(plain)), wall), Some(Sign::Unusual));
    let mut site = site_with((1..=5).map(plain));
    let copies = [10, 11].map(|job| sign(&mut site, Look { job, ..plain(5) }));
    assert_eq!(copies, [None, Some(Sign::Repeated)]);
    let mut api = site_with((1..=2).map(|job| Look { format: Format::Json, ..page(job) }));
    assert_eq!(sign(&mut api, blank(10)), Some(Sign::WrongType));
    let mut all_alike = site_with((1..=20).map(|job| Look { job, ..plain(1) }));
    assert_eq!([30, 31, 32, 33].map(|job| sign(&mut all_alike, Look { job, ..plain(2) })), [None; 4]);
}

#[test]
fn a_page_is_compared_with_those_of_its_own_step() {
    let mut site = site_with((1..=9).map(|job| Look { format: Format::Json, ..page(job) }));
    let html = |job, step| Look {
        step,
        is_short: true,
        data: Data::NotAsked,
        fingerprint: blank(job).fingerprint,
        ..page(job)
    };
    assert!(matches!(site.judge(&html(10, 1), &mut None, false), Judgement::Accept { .. }));
    assert_eq!(site.judge(&html(11, 0), &mut None, false), Judgement::Doubt(Sign::WrongType, Remedy::Check));
}
