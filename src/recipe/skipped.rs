//! Why discovery did not go further. The summary lists these reasons, so that a user with too few rows sees what to change.

use strum::VariantArray;

/// Why a link or a page was left out, or why a series of pages ended. The names are keys in `--summary`.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Skipped {
    NoNextPage,
    WhileFalse,
    NextIsNoUrl,
    NextIsKnown,
    NextFailed,
    NoItems,
    NotFound,
    RepeatedItems,
    NoDetailLink,
    NoStepLink,
    NoLinks,
    OutOfScope,
    Excluded,
    NotIncluded,
    TooDeep,
    MaxPages,
    Robots,
    Nofollow,
    File,
    Trap,
    Duplicate,
}

impl Skipped {
    /// What happened, and the flag that changes it.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::NoNextPage => "pagination ended at a page with no next link or cursor",
            Self::WhileFalse => "pagination ended where --while was false or matched nothing",
            Self::NextIsNoUrl => {
                "pagination ended at a next value that is not a URL (a token or number needs --cursor)"
            }
            Self::NextIsKnown => "pagination ended at a next page that the run already has",
            Self::NextFailed => "pagination stopped at a page that failed, so the pages after it are missing",
            Self::NoItems => "pagination ended at a page with no items",
            Self::NotFound => "pagination ended at a 404",
            Self::RepeatedItems => {
                "pagination ended at a page that repeats earlier items (if early, check --page-param; a body needs {{NAME}})"
            }
            Self::NoDetailLink => "items in which --detail found no link",
            Self::NoStepLink => "rows that led a step nowhere (check its link, or the fields in its url)",
            Self::NoLinks => "start pages with no links (check --links; links that JavaScript adds are not seen)",
            Self::OutOfScope => "skipped links outside the scope (widen it with --scope)",
            Self::Excluded => "skipped URLs that match --exclude",
            Self::NotIncluded => "skipped pages that do not match --include",
            Self::TooDeep => "skipped links beyond --depth",
            Self::MaxPages => "skipped pages beyond --max-pages, which was reached",
            Self::Robots => "skipped links that robots.txt disallows (--no-robots ignores it)",
            Self::Nofollow => "skipped the links of pages marked nofollow (--no-robots ignores that)",
            Self::File => "skipped links to files such as images (--include can select them)",
            Self::Trap => "skipped links that are over 2,000 bytes long or repeat a path segment",
            Self::Duplicate => "skipped URLs that redirect to a page that the run already has",
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct SkippedCounts([u64; Skipped::VARIANTS.len()]);

impl SkippedCounts {
    pub fn of(reason: Skipped, count: u64) -> Self {
        let mut counts = Self::default();
        counts.0[reason as usize] = count;
        counts
    }

    pub fn add(&mut self, reason: Skipped) {
        self.0[reason as usize] += 1;
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(total, count)| *total += count);
    }

    /// The reasons that occurred, with their counts.
    pub fn iter(&self) -> impl Iterator<Item = (Skipped, u64)> {
        Skipped::VARIANTS.iter().copied().zip(self.0).filter(|&(_, count)| count > 0)
    }

    /// Why a crawl with these counts came to its end.
    pub fn end_of_crawl(&self) -> &'static str {
        let has = |reason: Skipped| self.0[reason as usize] > 0;
        if has(Skipped::MaxPages) {
            "the crawl ended at --max-pages; to go on, raise it and add --append"
        } else if has(Skipped::TooDeep) {
            "the crawl ended at --depth"
        } else {
            "the crawl ended because no new links were left in its scope"
        }
    }
}
