//! A server and a folder of its own for each test, and `scrape` processes in it.

use std::time::Duration;

use crate::support::*;

/// Like `wait_until`, for conditions that ask the server and so must not be tested too often.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_until(what, || {
        std::thread::sleep(Duration::from_millis(25));
        condition()
    });
}

pub struct Fleet {
    server: Option<Running>,
    pub port: Port,
    /// What the commands get as `SCRAPE_QUEUE`.
    pub url: String,
    pub folder: Folder,
}

impl Fleet {
    pub fn without_server() -> Self {
        let port = Port::new();
        Self { server: None, url: format!("redis://{}", port.address), port, folder: Folder::new() }
    }

    pub fn start() -> Self {
        let mut fleet = Self::without_server();
        fleet.start_server("--appendonly yes");
        fleet
    }

    pub fn start_server(&mut self, flags: &str) {
        let program = std::env::var("SCRAPE_TEST_SERVER").unwrap_or("redis-server".into());
        let mut server =
            self.folder.spawn(&format!("exec {program} --bind 127.0.0.1 --port {} {flags}", self.port.address.port()));
        until("the server is ready", || {
            assert!(!server.has_ended(), "{program} ended: {}{}", server.stdout(), server.stderr());
            server.stdout().contains("Ready to accept")
        });
        self.server = Some(server);
    }

    pub fn kill_server(&mut self) {
        self.server = None;
    }

    pub fn ask<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let mut connection = redis::Client::open(self.url.as_str()).unwrap().get_connection().unwrap();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
    }

    /// Runs the commands of a stored job in `fixtures/`.
    pub fn load(&self, fixture: &str) {
        let commands = std::fs::read_to_string(project_path(&format!("fixtures/{fixture}/commands.jsonl"))).unwrap();
        for line in commands.lines() {
            let words: Vec<String> = serde_json::from_str(line).unwrap();
            self.ask::<()>(&words.iter().map(String::as_str).collect::<Vec<_>>());
        }
    }

    pub fn spawn(&self, words: &str) -> Running {
        self.folder.spawn(&format!("SCRAPE_QUEUE={} exec scrape {words}", self.url))
    }

    /// Returns stderr.
    #[track_caller]
    pub fn run(&self, words: &str, status: i32) -> String {
        self.spawn(words).wait().exits(status).stderr
    }

    #[track_caller]
    pub fn stdout(&self, words: &str) -> String {
        self.spawn(words).wait().exits(0).stdout
    }

    pub fn push(&self, urls: &[String]) -> String {
        self.folder.write("urls.txt", urls.join("\n"));
        self.run("queue push urls.txt", 0)
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.stdout("queue status --json")).unwrap()
    }

    pub fn letters(&self) -> Vec<Value> {
        self.spawn("queue dlq").wait().exits(0).records()
    }

    /// The records of these outputs. A killed worker's last line may be incomplete.
    pub fn records(&self, outputs: &[&str]) -> Vec<Value> {
        let text: String = outputs.iter().map(|name| self.folder.text(name) + "\n").collect();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The URLs in these outputs, sorted.
    pub fn recorded(&self, outputs: &[&str]) -> Vec<String> {
        column(&self.records(outputs), "url")
    }
}
