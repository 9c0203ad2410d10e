//! What a link's URL and text say about it.

use std::sync::LazyLock;

use regex::Regex;
use url::Url;

use crate::job::drop_anchor;

/// Links with these extensions lead to files, not pages.
const FILE_EXTENSIONS: &str = "7z aac aiff apk avi avif bin bmp bz2 cab deb dmg doc docx eot epub exe flac flv gif gz heic \
    ico iso jar jpeg jpg m4a m4v mkv mobi mov mp3 mp4 mpeg mpg msi odg odp ods odt oga ogg ogv opus otf pdf pkg png pps ppt \
    pptx psd rar rpm rtf svg swf tar tbz2 tgz tif tiff ttf txz wav webm webp whl wma wmv woff woff2 xls xlsx xz zip zst";
/// These also end the names of things that have pages, such as `node.js`.
const UNCERTAIN_EXTENSIONS: &str = "css js mid mjs ps wasm";

const LOG_OUT: &str = "(log|sign)[-_ ]?(out|off)|abmelden|ausloggen|(se )?d[eé]conne(xion|cter)|cerrar[-_ ]?sesi[oó]n\
    |uitloggen|sair|esci|wyloguj( się)?|çıkış( yap)?|выйти|выход|ログアウト|退出登录|登出|로그아웃";

/// What a link leads to, judging by its extension.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkTarget {
    Page,
    File,
    /// The reply's type decides.
    Either,
}

/// Drops the parts of a link that do not change the page: its fragment and its tracking parameters.
pub fn normalise(url: &mut Url) {
    drop_anchor(url);
    let is_tracking = |pair: &&str| {
        let name = pair.split('=').next().unwrap_or_default();
        name.starts_with("utm_") || name == "gclid" || name == "fbclid"
    };
    if let Some(query) = url.query().filter(|query| query.split('&').any(|pair| is_tracking(&pair))) {
        let kept = query.split('&').filter(|pair| !is_tracking(pair)).collect::<Vec<_>>().join("&");
        url.set_query((!kept.is_empty()).then_some(&kept));
    }
}

pub fn link_target(url: &Url) -> LinkTarget {
    let name = url.path().rsplit('/').next().unwrap_or_default();
    let Some((stem, extension)) = name.rsplit_once('.').filter(|&(_, extension)| extension != "html") else {
        return LinkTarget::Page;
    };
    let is_in = |known: &str| known.split(' ').any(|known| known.eq_ignore_ascii_case(extension));
    match is_in(FILE_EXTENSIONS) {
        // A wiki has a page about each of its files, such as `File:Tea.jpg`.
        true if stem.contains(':') => LinkTarget::Either,
        true => LinkTarget::File,
        false if is_in(UNCERTAIN_EXTENSIONS) => LinkTarget::Either,
        false => LinkTarget::Page,
    }
}

/// Whether a whole segment, parameter name or action of the URL means logging out.
pub fn is_log_out_url(url: &Url) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let start = r"[/?&;]|[?&;](action|act|do|mode|op|cmd|task|route|r)=([^&]*(/|\.|%2f))?";
        Regex::new(&format!(r"(?i)({start})((do|user|account|customer|wp|sso)[-_.]?)?({LOG_OUT})($|[/?&;=.])"))
            .expect("a valid pattern")
    });
    PATTERN.is_match(&url[url::Position::BeforePath..])
}

/// Whether a link's text is a command to log out, perhaps with the user's name in brackets.
pub fn is_log_out_text(text: &str) -> bool {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!(r"(?i)^\W*({LOG_OUT})\W*([(\[].*)?$")).expect("a valid pattern"));
    PATTERN.is_match(text)
}

/// Whether the class or the label of a link without text, such as an icon, says that it logs out.
pub fn has_log_out_word(hints: &str) -> bool {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!(r"(?i)\b({LOG_OUT})\b")).expect("a valid pattern"));
    PATTERN.is_match(hints)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(path: &str) -> Url {
        format!("http://a.test/{path}").parse().unwrap()
    }

    #[test]
    fn only_fragments_and_tracking_parameters_are_dropped() {
        for (query, expected) in
            [("?utm_source=x#top", ""), ("?a=%20&gclid=1&b&fbclid", "?a=%20&b"), ("?utm=1", "?utm=1")]
        {
            let mut link = url(query);
            normalise(&mut link);
            assert_eq!(link, url(expected));
        }
    }

    #[test]
    fn files_are_recognised() {
        use LinkTarget::{Either, File, Page};
        assert_eq!(
            ["a.PNG", "b.tar.gz?x", "c.html", "d.png/", "v1.2", "e.", "node.js", "File:a.png"]
                .map(|it| link_target(&url(it))),
            [File, File, Page, Page, Page, Page, Either, Either]
        );
    }

    #[test]
    fn a_command_to_log_out_is_told_from_a_page_about_it() {
        for path in [
            "logout",
            "users/sign_out?to=/",
            "LogOff.aspx",
            "wp-login.php?action=logout&n=1",
            "?logout=1",
            "?r=site/logout",
        ] {
            assert!(is_log_out_url(&url(path)), "{path}");
        }
        for path in ["blog/how-to-logout", "catalog/outdoor", "blogout", "search?q=logout", "logout-explained"] {
            assert!(!is_log_out_url(&url(path)), "{path}");
        }
        let texts = ["Log out", "→ Sign Out", "Logout [ann]", "Выйти", "ログアウト", "How to log out", "Logout bugs"];
        assert_eq!(texts.map(is_log_out_text), [true, true, true, true, true, false, false]);
        assert_eq!(["btn Log out", "icon-logout", "catalog-outlet"].map(has_log_out_word), [true, true, false]);
    }
}
