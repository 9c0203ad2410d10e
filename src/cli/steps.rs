//! The `[step.NAME]` tables of a config file: the order in which they run, the flags of each, and how each is tied to its
//! parent.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::config::Config;
use super::flag::Flag;
use super::layer::StepTable;
use crate::page::Selector;
use crate::recipe::Step;
use crate::recipe::child::{Child, META_PREFIX, Route};
use crate::template::{Template, reads_column};
use crate::text::{nearest, printable, safe_excerpt, shorten};

/// A step's name is also that of a sheet, which can be no longer.
const MAX_NAME_CHARS: usize = 31;

/// One step's table, and the flags that apply to it.
pub struct StepConfig<'a> {
    pub table: &'a StepTable,
    pub config: Config,
}

/// The steps of `config`, each after its parent. The first reads the list.
pub fn configs(config: &Config) -> Result<Vec<StepConfig<'_>>> {
    let top = &config.given().top;
    let is_shared = |flag: &Flag| !flag.is_per_step() || flag.every_step;
    let shared = top.only(is_shared);
    let for_first = top.only(|flag| !is_shared(flag));
    let step_config = |table: &'_ StepTable| {
        let own = table.flags.over(&shared);
        Config::of(if table.from.is_none() { for_first.over(&own) } else { own }).with_context(|| table.place())
    };
    in_order(&config.given().steps)?
        .into_iter()
        .map(|table| Ok(StepConfig { table, config: step_config(table)? }))
        .collect()
}

/// A name must do for a table, a sheet and a job's step.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain =
        name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c));
    ensure!(
        is_plain && name.encode_utf16().count() <= MAX_NAME_CHARS,
        "a step's name has up to {MAX_NAME_CHARS} letters, digits, - and _, and starts with a letter or a digit; rename it"
    );
    ensure!(!name.to_lowercase().starts_with("sqlite_"), "SQLite keeps names that start with sqlite_; rename it");
    Ok(())
}

/// Sorts the tables depth first, and refuses those that do not form one tree.
fn in_order(tables: &[StepTable]) -> Result<Vec<&StepTable>> {
    for (index, table) in tables.iter().enumerate() {
        check_table(table, &tables[..index], tables).with_context(|| table.place())?;
    }
    let mut waiting: Vec<&StepTable> = tables.iter().filter(|table| table.from.is_none()).collect();
    if let [one, other, ..] = waiting[..] {
        bail!(
            "[step.{0}] and [step.{1}] both lack `from`, and only one step can read the list; add from = \"{0}\" to \
             [step.{1}]",
            one.name,
            other.name
        );
    }
    let mut ordered = Vec::new();
    while let Some(table) = waiting.pop() {
        ordered.push(table);
        waiting.extend(tables.iter().rev().filter(|child| child.from.as_ref() == Some(&table.name)));
    }
    match tables.iter().find(|table| ordered.iter().all(|other| other.name != table.name)) {
        Some(unreached) => bail!(
            "the steps form a cycle: {}; remove `from` from the step that reads the list. To follow links again and \
             again, give one step `next` or `crawl`",
            cycle_above(unreached, tables).join(" is from ")
        ),
        None => Ok(ordered),
    }
}

fn check_table(table: &StepTable, earlier: &[StepTable], all: &[StepTable]) -> Result<()> {
    if let Some(twin) = earlier.iter().find(|other| other.name.to_lowercase() == table.name.to_lowercase()) {
        bail!("its name differs from {} only in case, which databases and workbooks ignore; rename it", twin.name);
    }
    let Some(from) = &table.from else {
        ensure!(
            table.link.is_none() && table.url.is_none(),
            "`link` and `url` lead here from the rows of another step; name that step, as in from = \"products\""
        );
        return Ok(());
    };
    if all.iter().all(|other| other.name != *from) {
        let others = all.iter().map(|other| other.name.as_str()).filter(|name| *name != table.name);
        let advice = nearest(from, others).map_or("remove it".into(), |name| format!("did you mean {name}?"));
        bail!("from = \"{}\" names no step; {advice}", safe_excerpt(from));
    }
    match (&table.link, &table.url) {
        (Some(_), Some(_)) => bail!("`link` and `url` both say which pages it reads; drop one of them"),
        (None, None) => bail!(
            "it does not say which pages it reads; add link = \"SELECTOR\" for the links in each row of {from}, or \
             url = \"/path/{{{{FIELD}}}}\""
        ),
        _ => Ok(()),
    }
}

/// The names in the cycle that the parents of `table` lead to. The last is the first again.
fn cycle_above<'a>(table: &'a StepTable, tables: &'a [StepTable]) -> Vec<&'a str> {
    let parent = |table: &&StepTable| tables.iter().find(|other| Some(&other.name) == table.from.as_ref());
    let mut names = Vec::new();
    for table in std::iter::successors(Some(table), parent) {
        let start = names.iter().position(|name| *name == table.name);
        names.push(table.name.as_str());
        if let Some(start) = start {
            return names.split_off(start);
        }
    }
    names
}

/// Ties the steps of `table` to `parent`, which are the steps of the table that it is from. The placeholders in file
/// names that the parent fills in are no longer needed from the list.
pub fn child(table: &StepTable, steps: &mut [Step], parent: &[Step]) -> Result<Child> {
    let cursors: Vec<&str> = steps.iter().flat_map(|step| &step.pagination).flat_map(|it| it.parameters()).collect();
    let route = route(table, &cursors, parent)?;
    let in_url = if let Route::Url(template) = &route { template.names().collect() } else { Vec::new() };
    let in_body = steps.iter().flat_map(|step| step.request.names()).filter(|name| !cursors.contains(name));
    let mut placeholders: Vec<String> = in_url.into_iter().chain(in_body).map(String::from).collect();
    let fields = || parent.iter().flat_map(|step| step.extractor.names());
    let is_available = |name: &str| {
        name.starts_with(META_PREFIX)
            || fields().any(|field| reads_column(name, field))
            || parent.iter().any(|it| it.extractor.has_open_fields())
    };
    if let Some(name) = placeholders.iter().find(|name| !is_available(name)) {
        let advice = nearest(name, fields()).map_or("it has none".into(), |field| format!("did you mean {field}?"));
        bail!(
            "{{{{{name}}}}} names no field of [step.{}]: {advice} For a column of the list, write {{{{meta.{name}}}}}",
            parent[0].table
        );
    }
    for names in steps.iter_mut().filter_map(|step| step.file_names.as_mut()) {
        placeholders.extend(names.columns.extract_if(.., |name| is_available(name)));
    }
    let route_text = table.own_keys().last().map(|(key, value)| format!("{key} {value}")).unwrap_or_default();
    Ok(Child { route_text, name: table.name.clone(), step: steps[0].name.clone(), route, placeholders })
}

fn route(table: &StepTable, cursors: &[&str], parent: &[Step]) -> Result<Route> {
    let Some(link) = &table.link else {
        let template = Template::url(table.url.as_deref().unwrap_or_default()).context("bad `url`")?;
        return Ok(Route::Url(cursors.iter().copied().fold(template, Template::keeping)));
    };
    let in_link = |cause: anyhow::Error| anyhow!("link = \"{}\": {cause:#}", printable(&shorten(link, 200)));
    let selector = Selector::parse_link(link).map_err(in_link)?;
    if selector.reads_markup() && parent.iter().any(|step| step.extractor.has_json_items()) {
        return Err(in_link(anyhow!(
            "the items of [step.{}] are JSON; give a JSONPath, such as $.url",
            parent[0].table
        )));
    }
    Ok(Route::Link(selector))
}

#[cfg(test)]
mod tests {
    use super::super::config_file::parse;
    use super::super::resolve;
    use super::*;

    #[test]
    fn each_mistake_names_its_step_and_its_fix() {
        const FIRST: &str = "[step.a]\neach = 'li'\nselect = { name = 'b' }\n";
        for (more, fix) in [
            ("[step.b]\nselect = { t = 'p' }", "add from = \"a\" to [step.b]"),
            ("[step.b]\nlink = 'a'", "in [step.b]: `link` and `url` lead here from"),
            ("[step.b]\nfrom = 'aa'\nlink = 'a'", "from = \"aa\" names no step; did you mean a?"),
            ("[step.b]\nfrom = 'a'", "add link = \"SELECTOR\""),
            ("[step.b]\nfrom = 'a'\nlink = 'a'\nurl = '/'", "drop one of them"),
            ("[step.b]\nfrom = 'a'\nlink = 'a['", "in [step.b]: link = \"a[\""),
            ("[step.b]\nfrom = 'a'\nurl = '/{{nam}}'", "{{nam}} names no field of [step.a]: did you mean name?"),
            ("[step.b]\nfrom = 'a'\nurl = '/'\ndata = 'id={{id}}'", "write {{meta.id}}"),
            ("[step.b]\nfrom = 'b'\nlink = 'a'", "a cycle: b is from b;"),
            (
                "[step.d]\nfrom = 'b'\nurl = '/'\n[step.b]\nfrom = 'c'\nurl = '/'\n[step.c]\nfrom = 'b'\nurl = '/'",
                ": b is from c is from b;",
            ),
            ("[step.A]\nfrom = 'a'\nlink = 'a'", "only in case"),
            ("[step.'a.b']", "rename it"),
            ("output = 'a.csv'", "output applies to the whole run; move it above"),
            ("rate = '1/s'", "or into a [domain] table"),
            ("form = 'a'", "did you mean from?"),
            ("download = 'x'\n[step.b]\nfrom = 'a'\nlink = 'a'\ndownload = 'y'", "one folder"),
        ] {
            let settings = parse(&format!("{FIRST}{more}")).and_then(|layers| resolve::settings(&layers.try_into()?));
            let message = format!("{:#}", settings.err().expect(more));
            assert!(message.contains(fix), "{more}: {message}");
        }
    }

    #[test]
    fn a_top_level_key_is_for_the_first_step_unless_it_is_for_all() {
        let text = "next = 'a'\nmax-pages = 3\n[step.b]\nfrom = 'a'\nlink = 'a'\n[step.a]\nnext = 'b'\nmax-pages = 5";
        let config = parse(text).unwrap().try_into().unwrap();
        let steps = configs(&config).unwrap();
        let flags = steps.iter().map(|step| (step.config.given().top.has("next"), step.config.pagination.max_pages));
        assert_eq!(Vec::from_iter(flags), [(true, Some(5)), (false, Some(3))]);
        assert_eq!(steps[0].config.given().top.values("next"), ["a"]);
    }
}
