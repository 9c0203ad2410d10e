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
    NoTotal,
    NoClick,
    AssumedStart,
    RetriedCursor,
    NoDetailLink,
    NoStepLink,
    NoLinks,
    EntryIsNoUrl,
    OutOfScope,
    Excluded,
    NotIncluded,
    TooDeep,
    MaxPages,
    Robots,
    Nofollow,
    File,
    Trap,
    LogOut,
    Duplicate,
    Copy,
}

impl Skipped {
    /// What happened, and the flag that changes it.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::NoNextPage => "pagination ended at a page with no next link or cursor",
            Self::WhileFalse => "pagination ended where --while was false or matched nothing",
            Self::NextIsNoUrl => {
                "pagination ended at a next value that is not a URL (a token or number needs --cursor, and a \
                 saved page needs a <base>)"
            }
            Self::NextIsKnown => "pagination ended at a next page that the run already has",
            Self::NextFailed => "pagination stopped at a page that failed, so the pages after it are missing",
            Self::NoItems => "pagination ended at a page with no items",
            Self::NotFound => "pagination ended at a 404, or past the last page that the site announced",
            Self::RepeatedItems => {
                "pagination ended at a page that repeats earlier items (if early, check --page-param)"
            }
            Self::NoTotal => "--total found no number, so the items were not checked; series of pages",
            Self::AssumedStart => "series of pages that began at 1 (if the site counts from 0, write NAME=0)",
            Self::RetriedCursor => {
                "pages retried with a cursor that never changes, so the site may have moved on (--total checks that)"
            }
            Self::NoClick => "pages on which --click found nothing to click",
            Self::NoDetailLink => "items in which --detail found no link",
            Self::NoStepLink => "rows that led a step nowhere (check its link, or the fields in its url)",
            Self::NoLinks => "start pages with no links (check --links; links that JavaScript adds need --render)",
            Self::OutOfScope => "skipped links outside the scope (widen it with --scope)",
            Self::EntryIsNoUrl => "skipped sitemap entries that are not http or https URLs",
            Self::Excluded => "skipped URLs that match --exclude",
            Self::NotIncluded => "skipped pages that do not match --include",
            Self::TooDeep => "skipped links beyond --depth",
            Self::MaxPages => "skipped pages beyond --max-pages, which was reached",
            Self::Robots => "skipped links that robots.txt disallows (--no-robots ignores it)",
            Self::Nofollow => "skipped the links of pages marked nofollow (--no-robots ignores that)",
            Self::File => "skipped links to files such as images (--include can select them)",
            Self::Trap => "skipped links that make a very long or repeating URL longer still",
            Self::LogOut => "skipped log-out links, because the crawl has credentials",
            Self::Copy => "skipped copies of pages that the run already has (--keep-duplicates records them)",
            Self::Duplicate => "skipped URLs that redirect to a page that the run already has",
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct SkippedCounts {
    counts: [u64; Skipped::VARIANTS.len()],
    /// Some page has named a next page, or was one.
    pub has_next_page: bool,
}

impl SkippedCounts {
    pub fn of(reason: Skipped, count: u64) -> Self {
        let mut counts = Self::default();
        counts.counts[reason as usize] = count;
        counts
    }

    pub fn add(&mut self, reason: Skipped) {
        self.counts[reason as usize] += 1;
    }

    pub fn add_all(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(total, count)| *total += count);
        self.has_next_page |= other.has_next_page;
    }

    pub fn has(&self, reason: Skipped) -> bool {
        self.counts[reason as usize] > 0
    }

    /// The reasons that occurred, with their counts.
    pub fn iter(&self) -> impl Iterator<Item = (Skipped, u64)> {
        Skipped::VARIANTS.iter().copied().zip(self.counts).filter(|&(_, count)| count > 0)
    }

    /// A warning if pagination never got past a first page, which is how a mistyped selector shows.
    pub fn unmatched_next(&self) -> Option<&'static str> {
        (self.has(Skipped::NoNextPage) && !self.has_next_page)
            .then_some("--next or --cursor never matched, so only first pages were read; check it if there are more")
    }

    /// Why a crawl with these counts came to its end.
    pub fn end_of_crawl(&self) -> &'static str {
        if self.has(Skipped::MaxPages) {
            "the crawl ended at --max-pages; to go on, raise it and add --append"
        } else if self.has(Skipped::TooDeep) {
            "the crawl ended at --depth"
        } else {
            "the crawl ended because no new links were left in its scope"
        }
    }
}
