//! What a link's words and URL say about where it leads, in the web's major languages.

use url::Url;

use crate::suggest::words::pattern;

const NEXT: &str = "next|weiter|vor|vorwärts|nächste[rs]?|suivante?s?|siguientes?|próxim[ao]s?|proxim[ao]|seguinte|avançar|\
    successiv[aoie]|avanti|prossim[ao]|seguente|següent|volgende|verder|nästa|neste|næste|seuraava|następn[aey]|dalej|další|\
    ďalšia|ďalej|következő|următo(?:area|r|rul)|înainte|sonraki|ileri|İleri|επόμεν[ηοα]|sljedeća|sledeća|naslednja|kitas|järgmine|\
    след(?:ующ[а-я]+)?|далее|дальше|впер[её]д|наступна|далі|следваща|напред|berikutnya|selanjutnya|seterusnya|tiếp(?: theo)?|sau|\
    التالي|التالية|بعدی|بعد|הבא|अगला|आगे|ถัดไป|หน้าถัดไป|ต่อไป|다음|次へ?|次の|つぎへ|下一?[页頁]|[后後]一?[页頁]";
const PAGE: &str = "page|seite|p[áaà]gina|sida|side|sivu|strona|stránka|strana|oldal|sayfa|σελίδα|страница|сторінка|halaman|\
    trang|الصفحة|صفحه|페이지|ページへ?|[0-9]+ ?件へ?|results?|set|[0-9]+(?: [a-z]+)?";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wording {
    /// It leads back, to the end, or to another article, picture or month.
    Elsewhere,
    Nothing,
    /// `»`, which some pagers use for their last page, or "more".
    Vague,
    Arrow,
    Next,
    NextPage,
}

pub fn wording(label: &str) -> Wording {
    let label = label.to_lowercase();
    let words =
        label.trim_matches(|c: char| !c.is_alphanumeric() && !pattern!(r"\p{M}").is_match(c.encode_utf8(&mut [0; 4])));
    let is = |pattern: &regex::Regex| pattern.is_match(words);
    if is(pattern!(
        "^(go to |go to the |zur |aller à la |ir a la )?",
        format!("(({NEXT}) ?({PAGE})|({PAGE}) ({NEXT}))([^a-z]|$)|^下一?[页頁]$")
    )) {
        Wording::NextPage
    } else if is(pattern!(
        format!("^(go to )?({NEXT})$|"),
        "^(older|earlier|previous) (posts|entries|articles|stories|news)$|^older$|^ältere |",
        "plus anciens$|(más|mais) antig[a-z]+$|meno recenti$|^oudere |^starsze |^предыдущие записи$"
    )) {
        Wording::Next
    } else if is(pattern!(
        r"^(prev|previous|back|first|last|end|newer|zurück|letzte|vorherige|précédente?|dernière|anterior|últim[ao]|ultim[ao]|",
        r"precedente|vorige|laatste|назад|пред[а-я]*|послед[а-я]*|в конец)( |$)|^(上一|前へ|前の|尾页|末页|最後|이전)|",
        format!("^({NEXT}) ")
    )) {
        Wording::Elsewhere
    } else if is(pattern!(
        r"^((load|show|view|see) )?more( (results|posts|products|items|stories|articles))?$|^mehr (laden|anzeigen)$|",
        "^(voir|afficher) plus$|^(ver|cargar|mostrar|carregar) m(ás|ais)$|^показать ещ[её]$|^もっと見る$|^加载更多$|^forward$"
    )) {
        Wording::Vague
    } else {
        match label.replace(char::is_whitespace, "").trim_matches(['[', ']']) {
            ">" | "›" | "→" | "->" | "▶" | "►" | "▸" | "❯" | "〉" | "⟩" | "＞" | "⇒" | "➔" | "⟶" => {
                Wording::Arrow
            }
            "»" | ">>" | "››" | "≫" | ">>>" => Wording::Vague,
            "<" | "‹" | "←" | "«" | "<<" | ">|" | "»|" | "»»" => Wording::Elsewhere,
            _ => Wording::Nothing,
        }
    }
}

/// What the words of classes, ids and the names of icons say.
pub fn wording_of_hints(hints: &str) -> Wording {
    let says_next = pattern!(r"\b(next|nxt|nextpage|pagenext|nextlink|nextpostslink|suivant|weiter|siguiente|older)\b");
    // One class may be on both links, as `prev-next` is.
    let hints = &pattern!("prev(ious)? ?next|next ?prev(ious)?").replace_all(hints, "");
    if pattern!(r"\b(prev|previous|disabled)\b").is_match(hints) {
        Wording::Elsewhere
    } else if says_next.is_match(hints) {
        Wording::Next
    } else if pattern!(r"\b(double|last|end)\b").is_match(hints) {
        Wording::Nothing
    } else if pattern!(r"(arrow|chevron|angle|caret|arr) ?(right|r|forward)\b|right arrow|\bforward\b|load ?more")
        .is_match(hints)
    {
        Wording::Arrow
    } else {
        Wording::Nothing
    }
}

/// The page number in a URL, and the text before it.
pub fn page_number(url: &Url) -> Option<(u32, String)> {
    let numbered = pattern!(
        r"(?i)([?&;][a-z_]*(?:page|pagina|paged|seite|strona|sayfa)[a-z_0-9]*=|[?&;](?:pg|pn|pp?|cp|pag)=|",
        r"[/_,-](?:page|pagina|seite|strona|pg|p)[/_:=-]?|/index[_-]?)([0-9]{1,4})(?:[^0-9a-z-]|$)"
    );
    let found = numbered
        .captures_iter(&url[url::Position::BeforePath..])
        .find(|it| !pattern!("(?i)size|per|limit|_id").is_match(&it[1]))?;
    Some((found[2].parse().ok()?, found[1].into()))
}

/// Whether the URL has an offset or a cursor.
pub fn has_offset(url: &Url) -> bool {
    pattern!(r"(?i)[?&;/_](start[a-z_]*|offset|skip|from|first|st|after|before|cursor|[a-z_]*token|updated-max|limitstart)[=/-]")
        .is_match(url.as_str())
}
