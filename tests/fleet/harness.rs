//! A server and a folder of its own for each test, and `scrape` processes in it.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// Killed when dropped.
pub struct Process {
    pub child: Child,
    log: PathBuf,
}

impl Process {
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn said(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for this exit status, and returns stderr.
    #[track_caller]
    pub fn ends(mut self, status: i32) -> String {
        drop(self.child.stdin.take());
        until("it exits", || !self.is_running());
        assert_eq!(self.child.wait().unwrap().code(), Some(status), "{}", self.said());
        self.said()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

pub struct Fleet {
    server: Option<Process>,
    pub port: u16,
    /// What the commands get as `SCRAPE_QUEUE`.
    pub url: String,
    folder: TempDir,
}

impl Fleet {
    pub fn without_server() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Self { server: None, port, url: format!("redis://127.0.0.1:{port}"), folder: TempDir::new().unwrap() }
    }

    pub fn start() -> Self {
        let mut fleet = Self::without_server();
        fleet.start_server("--appendonly yes");
        fleet
    }

    pub fn start_server(&mut self, flags: &str) {
        let program = std::env::var("SCRAPE_TEST_SERVER").unwrap_or("redis-server".into());
        let log = self.path("server.log");
        let child = Command::new(&program)
            .args(format!("--bind 127.0.0.1 --port {} {flags}", self.port).split_whitespace())
            .current_dir(&self.folder)
            .stdout(File::create(&log).unwrap())
            .spawn();
        let server = Process { child: child.unwrap_or_else(|error| panic!("cannot run {program}: {error}")), log };
        until("the server is ready", || server.said().contains("Ready to accept"));
        self.server = Some(server);
    }

    pub fn kill_server(&mut self) {
        self.server = None;
    }

    pub fn ask<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let mut connection = redis::Client::open(self.url.as_str()).unwrap().get_connection().unwrap();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn spawn(&self, words: &str) -> Process {
        let log = self.path(&format!("{}.log", rand::random::<u64>()));
        let child = Command::new(env!("CARGO_BIN_EXE_scrape"))
            .args(words.split_whitespace())
            .env_clear()
            .env("SCRAPE_QUEUE", &self.url)
            .current_dir(&self.folder)
            .stdin(Stdio::piped())
            .stdout(File::create(log.with_extension("out")).unwrap())
            .stderr(File::create(&log).unwrap())
            .spawn();
        Process { child: child.unwrap(), log }
    }

    /// Returns stderr.
    #[track_caller]
    pub fn run(&self, words: &str, status: i32) -> String {
        self.spawn(words).ends(status)
    }

    #[track_caller]
    pub fn stdout(&self, words: &str) -> String {
        let process = self.spawn(words);
        let out = process.log.with_extension("out");
        process.ends(0);
        fs::read_to_string(out).unwrap()
    }

    pub fn push(&self, urls: &[String]) -> String {
        self.write("urls.txt", &urls.join("\n"));
        self.run("queue push urls.txt", 0)
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.stdout("queue status --json")).unwrap()
    }

    pub fn letters(&self) -> Vec<Value> {
        self.stdout("queue dlq").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The URLs in these outputs, sorted. A killed worker's last line may be incomplete.
    pub fn recorded(&self, outputs: &[&str]) -> Vec<String> {
        let text: String = outputs.iter().map(|name| self.read(name) + "\n").collect();
        let records = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        sorted(records.map(|record| record["url"].as_str().unwrap().into()).collect())
    }
}

pub fn sorted(mut urls: Vec<String>) -> Vec<String> {
    urls.sort();
    urls
}
