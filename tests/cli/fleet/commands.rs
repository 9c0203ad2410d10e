//! Each queue command, in normal use and with bad input.

use super::harness::{Fleet, until};
use super::sites::{Sites, reply, retry_after};
use crate::support::*;

#[test]
fn a_server_that_is_down_is_bad_usage_and_the_password_is_not_shown() {
    let mut fleet = Fleet::without_server();
    fleet.url = format!("redis://me:hush-hush@127.0.0.1:{}", fleet.port.address.port());
    for command in ["push http://a.test/", "work", "status", "dlq", "replay"] {
        let said = fleet.run(&format!("queue {command}"), 2);
        assert!(said.contains("cannot reach the queue server") && !said.contains("hush"), "{said}");
    }
}

#[test]
fn a_worker_refuses_the_flags_that_do_not_apply_to_it() {
    let fleet = Fleet::without_server();
    for flag in ["--from-dlq f", "--only-class dns", "--dlq f", "--shard 1/2", "--dry-run", "--url-column u"] {
        let name = flag.split(' ').next().unwrap();
        assert!(fleet.run(&format!("queue work {flag}"), 2).contains(&format!("cannot take {name};")));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_login_is_needed_checked_and_never_shown() {
    let (mut fleet, sites) = (Fleet::without_server(), Sites::start(1, |_| reply(400, 0)));
    fleet.start_server("--requirepass hush-right");
    assert!(fleet.run("queue status", 2).contains("needs a login"));
    let queue = |password| format!("--queue redis://:{password}@127.0.0.1:{}", fleet.port.address.port());
    let wrong = fleet.run(&format!("queue work {}", queue("hush-wrong")), 2);
    fleet.run(&format!("queue push {} {}", sites.url(0, 0), queue("hush-right")), 0);
    let right = fleet.run(&format!("queue work {}", queue("hush-right")), 1);
    assert!(wrong.contains("refuses the login") && right.contains("scrape queue dlq --queue"), "{wrong}{right}");
    assert!(!(wrong + &right + &fleet.folder.text("results.jsonl.run")).contains("hush"));
}

#[test]
#[ignore = "needs redis-server"]
fn tls_needs_a_trusted_certificate() {
    let mut fleet = Fleet::without_server();
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fleet.folder.write("cert.pem", own.cert.pem());
    fleet.folder.write("key.pem", own.signing_key.serialize_pem());
    let files = "--tls-cert-file cert.pem --tls-key-file key.pem --tls-auth-clients no";
    fleet.start_server(&format!("--port 0 --tls-port {} {files}", fleet.port.address.port()));
    fleet.url = format!("rediss://127.0.0.1:{}", fleet.port.address.port());
    let url = Sites::start(1, |_| reply(200, 0)).url(0, 0);
    let said = fleet.run(&format!("queue push {url}"), 2);
    assert!(said.contains("--cacert"), "{said}");
    fleet.run(&format!("queue push {url} --insecure"), 0);
    fleet.run("queue work --cacert cert.pem", 0);
    assert_eq!(fleet.recorded(&["results.jsonl"]), [url]);
}

#[test]
#[ignore = "needs redis-server"]
fn pushing_twice_adds_nothing_even_after_the_job_is_done() {
    let (fleet, sites) = (Fleet::start(), Sites::start(3, |_| reply(200, 0)));
    let urls = sites.urls(|_| 900);
    let list = [urls.clone(), vec![format!("{}#again", urls[0]), "nonsense".into()]].concat();
    assert!(fleet.push(&list).contains("added 2,700 URLs to job default; it had 1 already; recorded 1 invalid line"));
    assert!(fleet.push(&list).contains("added 0 URLs"));
    fleet.run("queue work", 1);
    assert!(fleet.push(&list).contains("added 0 URLs"));
    fleet.run("queue work --max-failed 1", 0);
    assert_eq!((sites.hits().len(), fleet.letters().len()), (2700, 1));
    assert_eq!((fleet.recorded(&["results.jsonl"]), fleet.folder.text("failed.jsonl")), (sorted(urls), String::new()));
}

#[test]
#[ignore = "needs redis-server"]
fn a_worker_fetches_only_what_its_output_lacks_unless_it_overwrites() {
    let (fleet, sites) = (Fleet::start(), Sites::start(1, |_| reply(200, 0)));
    let run = |job: &str, pages, flags: &str| {
        let rows: String = sites.urls(|_| pages).iter().map(|url| format!("{url},x\n")).collect();
        fleet.folder.write("list.csv", format!("url,sku\n{rows}"));
        fleet.run(&format!("queue push list.csv --job {job}"), 0);
        fleet.run(&format!("queue work --job {job} -o out.csv {flags}"), 0);
        (sites.hits().len(), fleet.folder.text("out.csv").lines().count() - 1)
    };
    assert_eq!([run("a", 3, ""), run("b", 5, ""), run("c", 2, "--overwrite")], [(3, 3), (5, 5), (7, 2)]);
    assert!(fleet.folder.text("out.csv").contains(",bytes,sku,meta_extra,body"));
    assert!(fleet.run("queue work --job c -o out.csv --overwrite", 2).contains("has pages of this job"));
    assert_eq!(fleet.folder.text("out.csv").lines().count(), 3);
}

#[test]
#[ignore = "needs redis-server"]
fn a_worker_names_a_selector_or_column_that_finds_nothing() {
    let (fleet, sites) = (Fleet::start(), Sites::start(1, |_| reply(200, 0)));
    fleet.push(&[sites.url(0, 0)]);
    let said = fleet.run("queue work --each .typo --select name=h3 --columns nmae", 1);
    assert!(said.contains("--each .typo found nothing") && said.contains("did you mean name?"), "{said}");
    fleet.push(&[sites.url(0, 1)]);
    assert!(fleet.run("queue work --each .typo -o other.jsonl", 0).contains("found nothing"));
}

#[test]
#[ignore = "needs redis-server"]
fn a_replay_sums_attempts_and_leaves_what_must_wait() {
    let sites = Sites::start(3, |hit| match hit.site {
        0 => retry_after(100_000),
        1 => reply(400, 0),
        _ => reply(410, 0),
    });
    let fleet = Fleet::start();
    fleet.push(&sites.urls(|_| 1));
    fleet.run("queue work", 1);
    assert!(fleet.run("queue replay --only-class client_error", 0).contains("put 1 failed URL back"));
    let said = fleet.run("queue replay", 0);
    assert!(said.contains("put 1 failed URL back") && said.contains("left 1 whose sites asked"), "{said}");
    fleet.run("queue work", 1);
    let mut attempts: Vec<_> =
        fleet.letters().iter().map(|it| format!("{} {}", it["status"], it["attempts"])).collect();
    attempts.sort();
    assert_eq!(attempts, ["400 2", "410 2", "429 1"]);

    let letters = fleet.stdout("queue dlq");
    let mut report = fleet.spawn("report -");
    report.send_line(letters.trim_end());
    report.wait().exits(0);
    fleet.folder.write("saved.jsonl", &letters);
    fleet.run("--from-dlq saved.jsonl --accept-status 400,410", 1);
    assert_eq!(fleet.recorded(&["results.jsonl"]), sorted(vec![sites.url(1, 0), sites.url(2, 0)]));

    fleet.run("queue replay --only-class rate_limited --ignore-not-before", 0);
    fleet.run("queue work -o again.jsonl", 1);
    assert!(fleet.letters().iter().any(|it| it["status"] == 429 && it["attempts"] == 2));
}

#[test]
#[ignore = "needs redis-server"]
fn the_first_push_decides_what_a_domain_is() {
    let (fleet, sites) = (Fleet::start(), Sites::start(4, |_| reply(200, 30)));
    fleet.folder.write("urls.txt", sites.urls(|_| 2).join("\n"));
    fleet.run("queue push urls.txt --group-by site", 0);
    assert!(fleet.run("queue push urls.txt", 2).contains("--group-by site"));
    assert!(fleet.run("queue work --group-by host", 2).contains("--group-by site"));
    fleet.run("queue work --rate 5/s", 0);
    let hits = sites.hits();
    assert!(hits.iter().filter(|hit| (hit.at - hits[0].at).as_millis() < 300).count() < 4);
}

#[test]
#[ignore = "needs redis-server"]
fn a_job_in_format_1_is_finished_and_a_later_format_is_refused() {
    let (fleet, proxy) = (Fleet::start(), Sites::start(1, |_| reply(200, 0)));
    fleet.load("queue-v1");
    fleet.folder.write("list.csv", std::fs::read(project_path("fixtures/queue-v1/list.csv")).unwrap());
    assert!(fleet.run("queue push list.csv", 0).contains("it had 4 already"));
    let said = fleet.run(&format!("queue work --proxy {}", proxy.url(0, "")), 1);
    assert!(said.contains("is done: 3 succeeded, 1 failed"), "{said}");
    assert_eq!(fleet.recorded(&["results.jsonl"]), ["http://a.test/1", "http://b.test/1"]);
    assert!(fleet.folder.text("results.jsonl").contains(r#""attempts":2"#));

    fleet.ask::<()>(&["HSET", "scrape:{default}", "version", "3"]);
    for command in ["push list.csv", "work", "status"] {
        assert!(fleet.run(&format!("queue {command}"), 2).contains("format 3"));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_server_refuses_a_push_and_can_still_be_drained() {
    let (fleet, sites) = (Fleet::start(), Sites::start(2, |hit| reply([200, 400][hit.site], 0)));
    fleet.push(&sites.urls(|_| 1));
    fleet.ask::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    assert!(fleet.run("queue push http://a.test/", 2).contains("out of memory"));
    assert!(fleet.run("queue work", 1).contains("is done: 1 succeeded, 1 failed"));
}

#[test]
#[ignore = "needs redis-server"]
fn four_workers_share_slow_sites_evenly_for_few_commands() {
    let (fleet, sites) = (Fleet::start(), Sites::start(64, |_| reply(200, 200)));
    let outputs = ["a.jsonl", "b.jsonl", "c.jsonl", "d.jsonl"];
    let workers = outputs.map(|name| fleet.spawn(&format!("queue work -c 16 -o {name}")));
    until("they wait", || workers.iter().all(|worker| worker.stderr().contains("waiting")));
    fleet.ask::<()>(&["CONFIG", "RESETSTAT"]);
    let urls = sites.urls(|_| 50);
    fleet.push(&urls);
    workers.into_iter().for_each(|worker| drop(worker.wait().exits(0)));

    let stats: String = fleet.ask(&["INFO", "commandstats"]);
    let calls = |line: &str| line.split(['=', ',']).nth(1)?.parse::<usize>().ok();
    let (commands, shares) =
        (stats.lines().filter_map(calls).sum::<usize>(), outputs.map(|it| fleet.recorded(&[it]).len()));
    println!("{} jobs, shared as {shares:?}, took {commands} commands:\n{stats}", urls.len());
    assert_eq!(fleet.recorded(&outputs), sorted(urls.clone()));
    assert!(shares.iter().all(|share| share * 7 <= urls.len() * 2), "one did over 1/3.5 of the work: {shares:?}");
    assert!(commands < urls.len() * 4, "{commands}");
}
