//! What the policy needs to know about a reply that claims to be a success.

/// Enough of a reply to recognise it, and others of its kind.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fingerprint {
    /// A coarse hash of its template, with its class of size in the lowest four bits. Many real pages share it.
    pub shape: u32,
    /// A hash of its content. For a redirect, both hashes are of the place that it leads to.
    pub body: u32,
    pub len: u32,
}

impl Fingerprint {
    /// Each class of size is four times the one before.
    pub fn new(template: u32, body: u32, len: u32) -> Self {
        Self { shape: (template << 4) | (len.max(1).ilog2() / 2), body, len }
    }

    pub(super) fn has_template_of(self, other: Self) -> bool {
        self.shape >> 4 == other.shape >> 4
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Format {
    Html,
    Json,
    Redirect,
    #[default]
    Other,
}

/// What extraction found in a reply.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Data {
    /// Nothing is extracted, or blank pages are accepted as they come.
    #[default]
    NotAsked,
    Blank,
    Fields,
    /// Items, an empty list of them, or the news that nothing has changed. No block page gives that.
    Answer,
}

/// A reason to doubt that a reply is the page that was asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sign {
    /// It has no data, on a site whose other pages had.
    Blank,
    /// Other URLs gave the same body, or were redirected to the same place.
    Repeated,
    /// It is short, and unlike the site's pages so far.
    Unusual,
    /// It fails `--require`, or needs JavaScript.
    Rejected,
    /// It is short, and looks like a block, challenge or login page.
    BlockPage,
    /// It is JSON with an error in place of its data.
    ErrorMessage,
    WrongType,
    /// It lacks the end tags that the other pages of its template have.
    CutOff,
}

impl Sign {
    /// Whether only a control can tell such a reply from a real page.
    pub fn needs_control(self) -> bool {
        matches!(self, Self::Blank | Self::Repeated | Self::Unusual)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Look {
    pub fingerprint: Fingerprint,
    /// A hash of the job, which tells other URLs' replies from its own.
    pub job: u32,
    /// A hash of the job's step. The pages of different steps need not be alike.
    pub step: u8,
    pub format: Format,
    pub data: Data,
    /// A sign that the reply shows by itself.
    pub sign: Option<Sign>,
    pub is_short: bool,
    /// Whether it has the end tag of its body or its document. `None` unless it begins as a whole HTML page.
    pub is_closed: Option<bool>,
    /// It was reached by a redirect or continues a chain, so that a block page here stands in for another page.
    pub is_indirect: bool,
    /// The request may be repeated as a control.
    pub is_repeatable: bool,
}
