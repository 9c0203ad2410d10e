//! A workbook as the output.

use std::fs;

use crate::support::*;

#[test]
fn text_stays_text_and_numbers_and_dates_are_real() {
    let long = "é😀".repeat(15_000);
    let item = format!(
        r#"[{{"sku": "007", "=note": "=1+1", "price": 4.5, "ean": 4006381333931, "id": 1234567890123456, "sum": 0.30000000000000004,
        "new": true, "odd": " _x0041_\u0001<a>\r\n", "day": "4 March 2026", "iso": "2026-03-04", "long": "{long}", "last": 1}}]"#
    );
    let folder = Folder::listing(&Site::new(move |_| Reply::page("application/json", &*item)).urls("/"));
    folder.scrape("urls.txt --each '$[*]' --type day=date -o out.xlsx").exits(0);
    let row = &folder.records("out.xlsx")[0];
    assert_has(
        row,
        json!({"sku": "007", "=note": "=1+1", "price": 4.5, "ean": 4006381333931_i64, "id": "1234567890123456"}),
    );
    assert_has(row, json!({"sum": "0.30000000000000004", "new": true, "odd": " _x0041_\u{1}<a>\r\n", "last": 1}));
    assert_has(row, json!({"day": {"days": 46085.0}, "iso": "2026-03-04"}));
    assert!(row["fetched_at"]["days"].is_number());
    assert!([&row["long"], &row["long (2)"]].map(|part| part.as_str().unwrap()).concat() == long);
}

#[test]
fn an_edited_open_or_foreign_workbook_is_left_alone() {
    let site = Site::usual();
    let urls = site.urls("/a /500");
    let folder = Folder::listing(&urls);
    folder.write("mine.xlsx", "a budget");
    folder.assert_refuses("urls.txt -o mine.xlsx --append", "scrape did not write it");
    folder.scrape(&format!("urls.txt -o out.xlsx {ONCE}")).exits(1);
    site.mend();
    for lock in ["~$out.xlsx", ".~lock.out.xlsx#"] {
        folder.write(lock, "");
        folder.assert_refuses("--from-dlq failed.jsonl", "out.xlsx is open in a spreadsheet");
        fs::remove_file(folder.path(lock)).unwrap();
    }
    folder.write("out.xlsx", "edited");
    folder.assert_refuses("--from-dlq failed.jsonl", "another program has saved it");
    fs::rename(folder.path("out.xlsx"), folder.path("edited.xlsx")).unwrap();
    folder.scrape("--from-dlq failed.jsonl").exits(0);
    folder.assert_accounts_for("out.xlsx", &urls);

    fs::remove_file(folder.path("out.xlsx")).unwrap();
    folder.scrape("urls.txt -o out.xlsx").exits(0).says("2 succeeded");
    folder.assert_accounts_for("out.xlsx", &urls);
}

#[test]
fn a_stopped_run_leaves_a_workbook_and_an_edit_during_a_run_is_kept() {
    let site = Site::usual();
    let urls = site.urls("/a /c /b");
    let folder = Folder::listing(&urls[..2]);
    let mut running = folder.start("-o out.xlsx");
    running.send_line(&urls[0]);
    site.wait_for("/a", 1);
    running.signal("TERM");
    wait_until("the run stops", || running.has_ended());
    running.wait().exits(143);
    folder.assert_accounts_for("out.xlsx", &urls[..1]);

    let mut running = folder.start("-o out.xlsx");
    running.send_line(&urls[2]);
    site.wait_for("/b", 1);
    folder.write("out.xlsx", "edited");
    running.wait().exits(3).says("whose rows are safe in out.xlsx.rows");
    assert_eq!(folder.text("out.xlsx"), "edited");
    fs::rename(folder.path("out.xlsx"), folder.path("edited.xlsx")).unwrap();
    folder.scrape("urls.txt -o out.xlsx").exits(0).says("1 succeeded");
    folder.assert_accounts_for("out.xlsx", &urls);
}
