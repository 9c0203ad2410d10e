use super::*;

#[test]
fn every_separator_gives_the_same_jobs() {
    for separator in [",", ";", "\t", "|", " , "] {
        for heading in ["url", " URL ", "Link", "Quelle"] {
            let text = format!("Export, May\n\n{heading}~name\nhttp://a.test/x~\"A, B; C\"\n~\nb.test/y~D\n");
            let want = ["4 http://a.test/x {name:A, B; C}", "6 b.test/y {name:D}"];
            assert_eq!(rows("l", text.replace('~', separator)), want, "{separator:?} {heading}");
        }
    }
}

#[test]
fn mail_prices_dates_and_file_names_are_no_rivals() {
    let text = "who,mail,price,day,photo,file,shop\nJ.Smith,j@a.test,3.50,01.02.2024,a.jpg,a.zip,example.com\n";
    let want = "2 example.com {who:J.Smith,mail:j@a.test,price:3.50,day:01.02.2024,photo:a.jpg,file:a.zip}";
    assert_eq!(rows("l", text), [want]);
}

#[test]
fn two_candidates_are_named_and_the_flag_chooses() {
    let text = "shop,Logo image\nexample.com,http://b.test/l.png\n";
    assert!(refusal("l", text, &Options::default()).contains(r#""shop", "Logo image" could each"#));
    assert_eq!(rows_with(text, &column("logo image")), ["2 http://b.test/l.png {shop:example.com}"]);
    assert!(refusal("l", text, &column("link")).ends_with(r#"columns, which are "shop", "Logo image""#));
    assert_eq!(rows("l", "url,logo\na.test,http://b.test\n"), ["2 a.test {logo:http://b.test}"]);
    assert!(refusal("l", "url,url\na.test,b.test\n", &Options::default()).contains(r#""url", "url_2""#));
    assert_eq!(rows_with("url,url\na.test,b.test\n", &column("url_2")), ["2 b.test {url:a.test}"]);
    assert!(refusal("l.csv", "id,name\n1,Ann\n", &Options::default()).contains(r#"one of "id", "name""#));
}

#[test]
fn a_table_without_a_header_loses_no_row() {
    assert_eq!(rows("l", "1,a.test\n2,b.test\n"), ["1 a.test {column_1:1}", "2 b.test {column_1:2}"]);
    assert_eq!(rows("l.csv", "http://a.test/x,Ann\n"), ["1 http://a.test/x {column_2:Ann}"]);
    assert_eq!(rows("l", "a.test,x\nb.test,y\nc.test,url\n")[0], "1 a.test {column_2:x}");
    for first in ["Ann,", "Ann,n/a", "Ann,not a url", "Ann,htp://a.test", "7,soon"] {
        assert_eq!(rows("l", format!("{first}\nBob,b.test\n")), ["1 !", "2 b.test {column_1:Bob}"], "{first}");
    }
}

#[test]
fn a_bad_first_row_is_no_title_and_no_header() {
    for (heading, bad) in [("url", ""), ("Link", "soon"), ("Quelle", "bald")] {
        assert_eq!(rows("l", format!("name,{heading}\nAnn,{bad}\nBob,b.test\n")), ["2 !", "3 b.test {name:Bob}"]);
    }
}

#[test]
fn a_line_that_reads_both_ways_needs_the_flag() {
    let text = "http://a.test/?id=1,Ann Lee\nhttp://a.test/?id=2,Bob\n";
    for name in ["l.csv", "l.txt"] {
        assert!(refusal(name, text, &Options::default()).contains("--input-format"));
    }
    assert_eq!(rows_with(text, &format(Format::Csv))[1], "2 http://a.test/?id=2 {column_2:Bob}");
    assert_eq!(rows_with(text, &format(Format::Text))[1], "2 http://a.test/?id=2,Bob");
}

#[test]
fn odd_headings_become_distinct_keys() {
    let text = ",a,a,url,,\n0,x,y,a.test,,\n";
    assert_eq!(rows("l", text), ["2 a.test {column_1:0,a:x,a_2:y}"]);
    assert_eq!(
        meta_keys(text, &Options::default()),
        MetaKeys { known: ["column_1", "a", "a_2"].map(String::from).into(), open: true }
    );
    assert_eq!(rows("l", "#,url\n#1,a.test\n# a note\n"), ["2 a.test {#:#1}"]);
}

#[test]
fn an_unquoted_separator_never_cuts_a_url() {
    let text = "url,name,note\na.test/?x=1,2,Ann,hi\na.test/?x=1,2,Ann,\nb.test,Bob,\nc.test\n";
    assert_eq!(rows("l", text), ["2 !", "3 !", "4 b.test {name:Bob,note:}", "5 c.test {name:,note:}"]);
    assert_eq!(rows("l", "url,name\na.test,Ann,\nb.test,Bob,\n"), ["2 a.test {name:Ann}", "3 b.test {name:Bob}"]);
}

#[test]
fn an_unclosed_quote_costs_only_its_row() {
    let text = "name,url\n\"Ann,a.test\nBob,b.test\n\"C\nD\",c.test\n\"Best\" 12\",d.test\n\"Eve,e.test\nFay,f.test";
    let want = [
        "2 !",
        "3 b.test {name:Bob}",
        r"4 c.test {name:C\nD}",
        r"6 d.test {name:\Best\ 12\}",
        "7 !",
        "8 f.test {name:Fay}",
    ];
    assert_eq!(rows("l", text), want);
}

#[test]
fn rows_between_two_stray_quotes_are_a_fault_that_names_their_lines() {
    for (text, lines) in [
        ("url\tshop\na.test\t\"\nb.test\t\"\nd.test\tx\n", "lines 2 to 3"),
        ("name,url\n\"Best tea,a.test\nMug,\n\nTablet 10\",c.test\nPot,d.test\n", "lines 2 to 5"),
    ] {
        let faults = Vec::from_iter(open("l", text).map(|row| row.unwrap().fault));
        assert!(matches!(&faults[..], [Some(fault), None] if fault.contains(lines)), "{faults:?}");
    }
    for cell in ["see\nb.test", "one, two\nthree, four", "see\nb.test, or\nask\nAnn"] {
        assert!(rows("l", format!("url,note\na.test,\"{cell}\"\n"))[0].starts_with("2 a.test"), "{cell}");
    }
}

#[test]
fn an_overlong_row_of_many_lines_is_one_fault() {
    let text = format!("url,note\na.test,\"{}\"\nb.test,x\n", "c.test/123456789\n".repeat(5000));
    assert_eq!(rows("l", text), ["2 !", "5003 b.test {note:x}"]);
}

#[test]
fn a_title_may_name_its_source() {
    assert_eq!(rows("l", "Source,http://x.test\nid,url\n1,a.test\n"), ["3 a.test {id:1}"]);
}

#[test]
fn only_columns_in_use_count_toward_the_limit() {
    assert!(refusal("l", format!("url{}\n", ",a".repeat(1000)), &Options::default()).contains("1,000 columns"));
    assert_eq!(rows("l", format!("url{0}\na.test{0}\n", ",".repeat(2000))), ["2 a.test"]);
}

#[test]
fn a_row_that_begins_with_a_hash_is_data() {
    let want = ["2 a.test {column_1:# 1 in tea}", "3 b.test {column_1:Second}"];
    assert_eq!(rows("l", "# a note\n# 1 in tea\ta.test\nSecond\tb.test\n"), want);
    assert_eq!(rows("l.csv", "# 1,a.test\n# 2,b.test\n"), ["1 a.test {column_1:# 1}", "2 b.test {column_1:# 2}"]);
    assert_eq!(rows("l", "url,name\n#N/A,Ann\n#a.test,Bob\n"), ["2 !"]);
    assert_eq!(rows("l", "# from, http://x.test\nid,Link\n1,a.test\n"), ["3 a.test {id:1}"]);
    assert_eq!(rows("l", "# from, http://x.test\na.test\n"), ["2 a.test"]);
    assert!(rows("l.txt", "# Tea, http://x.test\n").is_empty());
}

#[test]
fn a_csv_output_is_a_list_for_the_next_run() {
    let text = format!(
        "url,final_url,status,sku,field_url,body\nx.test,x.test,200,7,\"[\"\"a.test\"\",\"\"b.test\"\"]\",\"{}\"\n",
        "long\n".repeat(300_000)
    );
    assert_eq!(rows_with(&text, &column("fields.url")), ["2 a.test {sku:7}", "2 b.test {sku:7}"]);
}

#[test]
fn joined_files_repeat_their_headers() {
    let text = "\u{feff}sep=;\n\"id\";url\n1;a.test\n\u{feff}sep=;\n\u{feff}\"ID\";URL\n2;b.test\n";
    assert_eq!(rows("l", text), ["3 a.test {id:1}", "6 b.test {id:2}"]);
}

#[test]
fn guarded_cells_read_back_exactly_only_from_an_output() {
    let own = rows("l.csv", "url,final_url,a,b\nhttp://a.test/,,'+44 20,''=1");
    assert_eq!(own, ["2 http://a.test/ {final_url:,a:+44 20,b:'=1}"]);
    assert_eq!(rows("l.csv", "url,a\nhttp://a.test/,'=1"), ["2 http://a.test/ {a:'=1}"]);
}

#[test]
fn urls_joined_by_a_bar_get_a_warning() {
    for list in ["url,n\na.test/1|b.test/2,x", "url\nhttp://a.test/1|http://a.test/2"] {
        assert!(warnings(list, &Options::default())[0].contains("several URLs"), "{list}");
    }
    assert!(warnings("url,n\nhttp://a.test/?size=s|m,x", &Options::default()).is_empty());
}
