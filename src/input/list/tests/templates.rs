use super::*;

fn rendered(name: &str, text: &str, url: &str) -> Vec<String> {
    open_with(name, text, &template(url)).unwrap().map(brief).collect()
}

#[test]
fn each_line_is_the_column_value() {
    let found = rendered("l.txt", "#rust\n\n 007 \na, b\n{\"value\":7,\"n\":1}\nurl\n..\n", "http://a.test/{{value}}");
    let want = [
        "1 http://a.test/%23rust {value:#rust}",
        "3 http://a.test/007 {value:007}",
        "4 http://a.test/a%2C%20b {value:a, b}",
        "5 http://a.test/7 {value:7,n:1}",
        "6 http://a.test/url {value:url}",
        "7 !",
    ];
    assert_eq!(found, want);
    assert_eq!(meta_keys("1\n", &template("a.test/{{value}}")), MetaKeys { known: vec!["value".into()], open: false });
    assert_eq!(rendered("l.json", "[1, \"b\"]", "a.test/{{value}}"), ["1 a.test/1 {value:1}", "1 a.test/b {value:b}"]);
}

#[test]
fn a_table_has_a_header_whatever_its_separator() {
    for separator in [",", ";", "\t", "|"] {
        let text =
            "Terms, May\n\nn~term~url\n#1~\"a, b\"~x.test\n# a note\n2\n3~~\nn~term~url\n".replace('~', separator);
        let want = ["4 a.test/?q=a%2C%20b {n:#1,term:a, b,url:x.test}", "6 !", "7 a.test/?q= {n:3,term:,url:}"];
        assert_eq!(rendered("l.csv", &text, "a.test/?q={{term}}"), want, "{separator:?}");
    }
    assert_eq!(rendered("l.csv", "TERM\na\n", "a.test/{{term}}"), ["2 a.test/a {TERM:a}"]);
    let want = ["2 a.test/a%2Cb {term:a,b}", "3 a.test/term {term:term}", "4 a.test/%23c {term:#c}"];
    assert_eq!(rendered("l.csv", "term\na,b\nterm\n#c\n", "a.test/{{term}}"), want);
}

#[test]
fn a_name_that_the_first_row_lacks_is_refused_and_a_later_row_is_faulty() {
    let objects = "// terms\n{\"term\":\"a\"}\n{\"other\":1}\n{\"term\":null}\nb\n";
    assert_eq!(rendered("l", objects, "a.test/{{term}}"), ["2 a.test/a {term:a}", "3 !", "4 !", "5 !"]);
    for (name, text, advice) in [
        ("l", objects, r#"columns are "term""#),
        ("l.csv", "id;term\n1;a\n", r#"columns are "id", "term""#),
        ("l", "trem,id\na,1\n", "--input-format csv"),
    ] {
        let error = refusal(name, text, &template("a.test/{{trem}}"));
        assert!(error.contains("{{trem}}") && error.contains(advice), "{error}");
    }
    assert!(refusal("l.csv", "1\n2\n", &template("a.test/{{value}}")).contains("--input-format text"));
}

#[test]
fn the_bodys_columns_are_required_but_the_cursor_is_not() {
    let required_columns = vec!["q".into(), "after".into()];
    let options = Options { required_columns, cursor_names: vec!["after".into()], ..Options::default() };
    assert_eq!(rows_with("url,q\na.test,x\nb.test\n", &options), ["2 a.test {q:x}", "3 !"]);
    assert!(refusal("l", "a.test\n", &options).contains("{{q}}"));
    let options = Options { url_template: template("a.test/{{q}}?c={{after}}").url_template, ..options };
    assert_eq!(rows_with("{\"q\":1}", &options), ["1 a.test/1?c={{after}} {q:1}"]);
}
