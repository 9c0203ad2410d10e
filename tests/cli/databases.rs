//! SQLite as the output.

use rusqlite::Connection;

use crate::steps::{STORE, all_reviews, joined, store};
use crate::support::shop::as_json;
use crate::support::*;

#[test]
fn each_step_is_a_table_with_an_index_on_its_parent() {
    let folder = Folder::listing(&Site::new(|hit| store(hit, 2)).urls("/"));
    folder.write("job.toml", STORE);
    folder.scrape("urls.txt --config job.toml -o shop.sqlite").exits(0);
    assert_eq!(joined(&folder.records("shop.sqlite")), all_reviews(2));
    let columns = folder.query("shop.sqlite", "SELECT group_concat(name) AS names FROM pragma_table_info('reviews')");
    assert!(columns[0]["names"].as_str().unwrap().ends_with(",bytes,step,row_id,parent_id,item,found_on,text"));
    let plan = folder.query("shop.sqlite", "EXPLAIN QUERY PLAN SELECT * FROM reviews WHERE parent_id = 'a'");
    assert!(plan[0]["detail"].as_str().unwrap().contains("USING INDEX"), "{plan:?}");
    let names = Vec::from_iter(folder.files().into_iter().map(|(name, _)| name));
    assert_eq!(names, ["job.toml", "shop.sqlite", "shop.sqlite.journal", "shop.sqlite.run", "urls.txt"]);
}

#[test]
fn values_keep_their_types_and_any_name_gets_a_column() {
    let hostile = "a\"); DROP TABLE results; --";
    let site = Site::new(move |hit| match &*hit.path {
        "/1" => {
            as_json(json!([{"id": 1, "sku": "007", "price": 4.5, "new": true, "tags": ["a"], hostile: "'", "": 0}]))
        }
        "/2" => {
            Reply::page("application/json", r#"[{"ID": 12345678901234567890, "url": "a\u0000b", "id": 2, "Oid": 7}]"#)
        }
        _ => as_json(json!([Value::from_iter((0..1100).map(|n| (format!("n{n}"), n)))])),
    });
    let folder = Folder::new();
    for (path, users_column) in [("/1", "field_url"), ("/2", "note"), ("/wide", "other_note")] {
        folder.write("list.csv", format!("url,sku\n{},S\n", site.url(path)));
        folder.scrape("list.csv --each '$[*]' -o out.sqlite --append").exits(0);
        folder.query("out.sqlite", &format!("ALTER TABLE results ADD {users_column}"));
    }
    let rows = folder.records("out.sqlite");
    let first = json!({"id": 1, "sku": "S", "field_sku": "007", "price": 4.5, "new": 1, "tags": "[\"a\"]", hostile: "'", "field_": 0});
    assert_has(&rows[0], first);
    assert_has(
        &rows[1],
        json!({"id": 2, "field_ID": "12345678901234567890", "field_url": null, "field_field_url": "a\0b"}),
    );
    assert_eq!(rows[1]["field_Oid"], 7);
    assert_eq!(rows[2]["n0"], 0);
    assert!(rows[2]["fields_extra"].as_str().unwrap().ends_with(",\"n1099\":1099}"));
}

#[test]
fn the_users_own_tables_are_never_touched() {
    let folder = Folder::listing(&Site::usual().urls("/a /b"));
    let sql = |sql: &str| Connection::open(folder.path("my.db")).unwrap().execute_batch(sql).unwrap();
    sql("CREATE TABLE notes AS SELECT 'keep' AS note");
    folder.scrape("urls.txt -o my.db").exits(0);
    sql("ALTER TABLE results RENAME TO yesterday");
    folder.scrape("urls.txt -o my.db --overwrite").exits(0);
    folder.scrape("urls.txt -o my.db --overwrite").exits(0);
    let counts =
        ["notes", "yesterday", "results"].map(|name| folder.query("my.db", &format!("SELECT * FROM {name}")).len());
    assert_eq!(counts, [1, 2, 2]);

    sql("DROP TABLE results; CREATE TABLE RESULTS AS SELECT 1");
    folder.assert_refuses("urls.txt -o my.db --overwrite", "a table results that scrape did not create");
    folder.write("text.db", "This is some other file, which is long enough to have a header.");
    folder.assert_refuses("urls.txt -o text.db --overwrite", "not a SQLite database");
    folder.assert_refuses("urls.txt -o my.sqlite.gz", "only JSONL and CSV can be compressed");
    folder.assert_refuses("urls.txt -o - --format sqlite", "name a file, as in -o results.sqlite");
}

#[test]
fn a_locked_database_is_refused() {
    let folder = Folder::listing(&Site::usual().urls("/a"));
    let other = Connection::open(folder.path("my.db")).unwrap();
    other.execute_batch("CREATE TABLE notes (note); BEGIN IMMEDIATE").unwrap();
    folder.scrape("urls.txt -o my.db").exits(2).says("another program has locked it");
    assert!(!folder.path("my.db.run").exists());
}

#[test]
fn it_can_be_queried_during_a_run_and_edits_are_noticed() {
    let site = Site::usual();
    let urls = site.urls("/a /b /hang");
    let folder = Folder::listing(&urls);
    let running = folder.start("urls.txt -o out.sqlite");
    site.wait_for("/hang", 1);
    wait_until("two rows can be read", || folder.records("out.sqlite").len() == 2);
    folder.scrape("urls.txt -o out.sqlite").exits(2).says("another scrape is writing");
    running.kill();
    site.mend();

    folder.query("out.sqlite", "ALTER TABLE results RENAME body TO page");
    folder
        .scrape("urls.txt -o out.sqlite")
        .exits(2)
        .says("the column body of its table results was dropped or renamed");
    folder.query("out.sqlite", "ALTER TABLE results RENAME page TO body");
    std::fs::rename(folder.path("out.sqlite.journal"), folder.path("aside")).unwrap();
    folder.assert_refuses("urls.txt -o out.sqlite", "its journal out.sqlite.journal is missing");
    std::fs::rename(folder.path("aside"), folder.path("out.sqlite.journal")).unwrap();
    folder.scrape("urls.txt -o out.sqlite").exits(0);
    folder.assert_accounts_for("out.sqlite", &urls);

    folder.query("out.sqlite", "DELETE FROM results WHERE url LIKE '%/a'");
    folder.scrape("urls.txt -o out.sqlite --append").exits(0).says("has 2 rows, but its run wrote 3");
}

#[test]
fn a_full_disk_loses_nothing() {
    // In a workbook each `&` takes five bytes, so its temporary file is the one that fills the disk at the second limit.
    let urls = Site::new(|_| Reply::html("&".repeat(10_000))).urls("/page/*30");
    for (output, limits) in [("out.sqlite", &[8, 150][..]), ("out.xlsx", &[150, 1000])] {
        let folder = Folder::listing(&urls);
        for kib in limits {
            let outcome = folder.shell(&format!("trap '' XFSZ; ulimit -f {kib}; scrape urls.txt -o {output}"));
            outcome.exits(3).says("check that the disk has room");
        }
        folder.scrape(&format!("urls.txt -o {output}")).exits(0);
        folder.assert_accounts_for(output, &urls);
    }
}
