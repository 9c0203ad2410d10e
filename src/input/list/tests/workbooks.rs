use std::io::Write;

use zip::write::{SimpleFileOptions, ZipWriter};

use super::*;

fn zip(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in files {
        archive.start_file(*name, SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn ods(rows: &str) -> Vec<u8> {
    zip(&[(
        "content.xml",
        &format!("<office:document><table:table table:name='A'>{rows}</table:table></office:document>"),
    )])
}

fn read(name: &str, options: &Options) -> Result<Vec<String>> {
    let list = List::open(&Path::new("fixtures/lists").join(name), options)?;
    Ok(Rows::new(list, options, |_| {}).map(brief).collect())
}

fn sheet(name: &str) -> Options {
    Options { sheet: Some(name.into()), ..Options::default() }
}

#[test]
fn both_kinds_of_workbook_give_the_same_rows() {
    for name in ["shops.xlsx", "shops.ods"] {
        let shops = [
            "4 https://a.test/tea?size=1,2 {Name:Café,Zip:00123,Price:3.5,Since:2026-01-05}",
            "5 https://b.test/mug {Name:Mug,Zip:45678,Price:1234567890123,Since:}",
            "7 https://c.test/pot {Name:Pot,Zip:,Price:0.3,Since:}",
            "8 !",
        ];
        assert_eq!(read(name, &Options::default()).unwrap(), shops, "{name}");
        for linked in ["linked", "2"] {
            assert_eq!(read(name, &sheet(linked)).unwrap(), ["2 https://a.test/1", "3 https://a.test/2#top"], "{name}");
        }
        assert_eq!(read(name, &template("a.test/{{Zip}}")).unwrap()[0].split(' ').nth(1), Some("a.test/00123"));
        let error = |wanted| format!("{:#}", read(name, &sheet(wanted)).unwrap_err());
        assert!(error("May").ends_with(r#"which are "Shops", "Linked", "Notes""#));
        assert!(error("Notes").contains("--sheet chooses") && error("Notes").contains("no URL"));
    }
}

#[test]
fn repeated_empty_cells_cost_nothing_and_repeated_text_is_bounded() {
    let row = |repeats: u32, cells: &str| {
        format!("<table:table-row table:number-rows-repeated='{repeats}'>{cells}</table:table-row>")
    };
    let empty = "<table:table-cell table:number-columns-repeated='4000000000'/>";
    let url = "<table:table-cell><office:annotation><text:p>note</text:p></office:annotation><text:p>a.test</text:p></table:table-cell>";
    assert_eq!(rows("l", ods(&(row(1_000_000_000, empty) + &row(2, url)))), ["1000000001 a.test", "1000000002 a.test"]);
    let wide = "<table:table-cell table:number-columns-repeated='4000000000'><text:p>x</text:p></table:table-cell>";
    assert!(refusal("l", ods(&row(1, wide)), &Options::default()).contains("1,000 columns"));
}

/// Each row is the markup of its only cell, after `<c`.
fn xlsx(rows: &[&str]) -> Vec<u8> {
    let rows: String = rows.iter().map(|cell| format!("<row><c{cell}</c></row>")).collect();
    let relation = |kind: &str, target: &str| {
        let kind = format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
        format!("<Relationships><Relationship Id='a' Type='{kind}' Target='{target}'/></Relationships>")
    };
    zip(&[
        ("_rels/.rels", &relation("officeDocument", "xl/workbook.xml")),
        ("xl/workbook.xml", "<workbook><sheets><sheet name='A' r:id='a'/></sheets></workbook>"),
        ("xl/_rels/workbook.xml.rels", &relation("worksheet", "worksheets/a.xml")),
        ("xl/worksheets/a.xml", &format!("<worksheet><sheetData>{rows}</sheetData></worksheet>")),
    ])
}

#[test]
fn a_formula_without_a_saved_result_is_named_as_the_fault() {
    let [heading, url] = [" t='str'><v>Link</v>", " t='str'><v>a.test</v>"];
    let [uncomputed, empty] = ["><f>B1</f><v></v>", " t='str'><f>B1</f><v></v>"];
    let book = xlsx(&[heading, url, uncomputed, empty]);
    assert_eq!(rows("l", &book), ["2 a.test", "3 !"]);
    for options in [Options::default(), template("b.test/{{Link}}")] {
        let row = open_with("l", &book, &options).unwrap().last().unwrap().unwrap();
        assert!(row.fault.unwrap().contains("no saved result"));
    }
    assert!(refusal("l", xlsx(&[heading, uncomputed]), &Options::default()).contains("no saved result"));
}

#[test]
fn another_archive_is_refused_with_advice() {
    assert!(refusal("l.zip", zip(&[("urls.txt", "a.test")]), &Options::default()).contains("unpack the archive"));
}
