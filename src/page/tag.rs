//! HTML element names, grouped by how the standard's parser treats them.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tag {
    Html,
    Head,
    Body,
    /// Void elements that belong in the head, such as `<meta>`.
    Metadata,
    Title,
    Script,
    Style,
    Noscript,
    Template,
    /// Elements such as `<iframe>`, whose content is raw text that browsers do not show.
    Frame,
    Textarea,
    Void,
    Br,
    Hr,
    P,
    /// `<div>` and `<address>`. Unlike other blocks, they do not stop a new `<li>` from closing the previous one.
    Div,
    Block,
    /// `<dialog>` and `<search>`: blocks that are not in the standard's "special" category.
    PlainBlock,
    List,
    ListItem,
    Definition,
    Heading,
    Pre,
    Form,
    Button,
    Select,
    Option,
    Optgroup,
    A,
    /// Elements such as `<b>`, which the standard reopens if a block closes them implicitly.
    Formatting,
    /// Elements such as `<span>`, which have no rules of their own but cannot occur inside SVG.
    Inline,
    RubyText,
    Legend,
    Object,
    Table,
    Caption,
    Colgroup,
    Col,
    TableSection,
    Row,
    Cell,
    /// `<svg>` and `<math>`.
    ForeignRoot,
    /// An SVG element, which in HTML is read as `<img>`.
    Image,
    /// Rare elements with rules that only the standard parser implements.
    Rare,
    Other,
}

/// The length of `selectedcontent`.
const LONGEST_NAME: usize = 15;

impl Tag {
    #[inline(always)]
    pub fn of(name: &[u8]) -> Self {
        match Self::of_lowercase(name) {
            Self::Other if name.len() <= LONGEST_NAME && name.iter().any(u8::is_ascii_uppercase) => {
                Self::of_lowercase(&name.to_ascii_lowercase())
            }
            tag => tag,
        }
    }

    #[inline]
    #[rustfmt::skip]
    fn of_lowercase(name: &[u8]) -> Self {
        match name {
            b"html" => Self::Html,
            b"head" => Self::Head,
            b"body" => Self::Body,
            b"base" | b"basefont" | b"bgsound" | b"link" | b"meta" => Self::Metadata,
            b"title" => Self::Title,
            b"script" => Self::Script,
            b"style" => Self::Style,
            b"noscript" => Self::Noscript,
            b"template" => Self::Template,
            b"iframe" | b"noembed" | b"noframes" => Self::Frame,
            b"textarea" => Self::Textarea,
            b"area" | b"embed" | b"img" | b"input" | b"keygen" | b"param" | b"source" | b"track" | b"wbr" => Self::Void,
            b"br" => Self::Br,
            b"hr" => Self::Hr,
            b"p" => Self::P,
            b"div" | b"address" => Self::Div,
            b"article" | b"aside" | b"blockquote" | b"center" | b"details" | b"dir" | b"dl" | b"fieldset"
            | b"figcaption" | b"figure" | b"footer" | b"header" | b"hgroup" | b"main" | b"menu" | b"nav" | b"section"
            | b"summary" => Self::Block,
            b"dialog" | b"search" => Self::PlainBlock,
            b"ol" | b"ul" => Self::List,
            b"li" => Self::ListItem,
            b"dd" | b"dt" => Self::Definition,
            b"h1" | b"h2" | b"h3" | b"h4" | b"h5" | b"h6" => Self::Heading,
            b"pre" | b"listing" => Self::Pre,
            b"form" => Self::Form,
            b"button" => Self::Button,
            b"select" => Self::Select,
            b"option" => Self::Option,
            b"optgroup" => Self::Optgroup,
            b"a" => Self::A,
            b"b" | b"big" | b"code" | b"em" | b"font" | b"i" | b"nobr" | b"s" | b"small" | b"strike" | b"strong"
            | b"tt" | b"u" => Self::Formatting,
            b"span" | b"ruby" | b"sub" | b"sup" | b"var" => Self::Inline,
            b"rb" | b"rp" | b"rt" | b"rtc" => Self::RubyText,
            b"applet" | b"marquee" | b"object" => Self::Object,
            b"table" => Self::Table,
            b"caption" => Self::Caption,
            b"colgroup" => Self::Colgroup,
            b"col" => Self::Col,
            b"tbody" | b"tfoot" | b"thead" => Self::TableSection,
            b"tr" => Self::Row,
            b"td" | b"th" => Self::Cell,
            b"svg" | b"math" => Self::ForeignRoot,
            b"legend" => Self::Legend,
            b"image" => Self::Image,
            b"frame" | b"frameset" | b"isindex" | b"plaintext" | b"selectedcontent" | b"xmp" => Self::Rare,
            _ => Self::Other,
        }
    }

    /// The name of an element that the parser adds although the page has no tag for it.
    pub fn implied_name(self) -> &'static str {
        match self {
            Self::Html => "html",
            Self::Head => "head",
            Self::Body => "body",
            Self::P => "p",
            Self::Colgroup => "colgroup",
            Self::TableSection => "tbody",
            Self::Row => "tr",
            _ => "",
        }
    }

    pub fn is_void(self) -> bool {
        matches!(self, Self::Metadata | Self::Void | Self::Br | Self::Hr | Self::Col)
    }

    /// Whether the element's content is left out of its parent's text.
    pub fn is_invisible(self) -> bool {
        matches!(self, Self::Script | Self::Style | Self::Template | Self::Noscript | Self::Frame)
    }

    /// Whether the element's start and end count as white space in text.
    #[rustfmt::skip]
    pub fn separates_words(self) -> bool {
        use Tag::*;
        matches!(self, Body | Title | Br | Hr | P | Div | Block | PlainBlock | List | ListItem | Definition | Heading
            | Pre | Form | Legend | Option | Table | Caption | Row | Cell)
    }

    /// The standard's "special" category: an inline end tag does not close these.
    #[rustfmt::skip]
    pub fn is_special(self) -> bool {
        use Tag::*;
        !matches!(self, PlainBlock | Option | Optgroup | A | Formatting | Inline | RubyText | Legend
            | ForeignRoot | Other)
    }

    /// Whether formatting elements that were opened outside this element are out of reach inside it.
    pub fn isolates_formatting(self) -> bool {
        matches!(self, Self::Cell | Self::Caption | Self::Object | Self::Template | Self::Noscript)
    }

    /// The boundary of the standard's default "scope": tags inside these cannot close anything outside them.
    pub fn limits_scope(self) -> bool {
        self.isolates_formatting() || matches!(self, Self::Table | Self::Select)
    }

    /// Whether the element may only contain other parts of a table.
    pub fn is_table_structure(self) -> bool {
        matches!(self, Self::Table | Self::TableSection | Self::Row | Self::Colgroup)
    }

    pub fn is_table_part(self) -> bool {
        matches!(self, Self::Caption | Self::Colgroup | Self::Col | Self::TableSection | Self::Row | Self::Cell)
    }
}
