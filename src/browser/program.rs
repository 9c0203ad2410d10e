//! Finds the browser, and runs it so that it has no network and leaves nothing behind.

use std::io::{PipeReader, PipeWriter, pipe};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use regex::regex;
use tempfile::TempDir;

use crate::system;
use crate::text::safe_excerpt;

/// Names on PATH, and then the usual places.
const CANDIDATES: [&str; 11] = [
    "chromium",
    "google-chrome",
    "google-chrome-stable",
    "chromium-browser",
    "microsoft-edge",
    "microsoft-edge-stable",
    "/opt/google/chrome/chrome",
    "/opt/microsoft/msedge/msedge",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Microsoft Edge.app/Contents/MacOS/Microsoft Edge",
];

const FLAGS: [&str; 25] = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-startup-window",
    "--no-first-run",
    "--no-default-browser-check",
    // Whatever is not intercepted goes to a proxy whose name cannot be resolved.
    "--proxy-server=http://no-network.invalid:1",
    "--proxy-bypass-list=<-loopback>",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-component-extensions-with-background-pages",
    "--disable-extensions",
    "--disable-sync",
    "--disable-breakpad",
    // A tab's frames share its process, so that one session sees all of their requests and runs all of their timers.
    "--disable-site-isolation-trials",
    "--disable-features=IsolateSandboxedIframes,BackForwardCache,RenderDocument,SpareRendererForSitePerProcess,\
     MediaRouter,Translate,HttpsUpgrades,LocalNetworkAccessChecks,Prerender2,PaintHolding,WebUIOmniboxPopup,\
     WebUIOmniboxAimPopup,InitialWebUI,OptimizationHints",
    "--block-new-web-contents",
    "--blink-settings=lazyLoadEnabled=false",
    "--disable-ipc-flooding-protection",
    "--disable-gpu",
    "--hide-scrollbars",
    "--password-store=basic",
    "--use-mock-keychain",
];
/// The limits of each page's JavaScript heap, and on Linux of each of the browser's processes.
pub const MAX_HEAP_MIB: u64 = 1024;
const MAX_PROCESS_BYTES: u64 = 3 << 30;

/// The browser reads its commands from descriptor 3, and answers on 4. It waits for a line first, so that it starts
/// only once its limits are set and its watchdog runs.
const START: &str = r#"read -r line && exec "$@" 3<&0 4>&1 </dev/null >/dev/null"#;
/// When its input is closed, as it is however this process ends, the watchdog kills the browser and removes its profile.
const WATCHDOG: &str = r#"trap '' HUP INT TERM; read -r line; kill -s KILL -- "-$1"
    for attempt in 1 2 3 4 5; do rm -rf "$2" && sleep 0.05; [ -e "$2" ] || break; done"#;
const LOG: &str = "stderr.log";

/// A browser that is installed.
#[derive(Clone)]
pub struct BrowserProgram(PathBuf);

impl BrowserProgram {
    /// `chosen` is the value of `--browser`.
    pub fn find(chosen: Option<&Path>) -> Result<Self> {
        ensure!(cfg!(unix), "--render needs Linux or macOS; on Windows, run scrape and Chromium in WSL");
        if let Some(path) = chosen {
            return Self::at(path).with_context(|| format!("cannot use --browser {}", path.display()));
        }
        let found = CANDIDATES.iter().find_map(|name| Self::at(Path::new(name)).ok());
        found.context("--render found no Chrome, Chromium or Edge; install one, or name it with --browser PATH")
    }

    fn at(path: &Path) -> Result<Self> {
        let output = Command::new(path).arg("--version").stdin(Stdio::null()).output();
        let output = output.map_err(|cause| anyhow!("{cause}; give the path of Chrome, Chromium or Edge"))?;
        ensure!(
            regex!(r"\d+\.\d+\.\d+\.\d+").is_match(&String::from_utf8_lossy(&output.stdout)),
            "its --version is not that of Chrome, Chromium or Edge; give the path of one of those"
        );
        Ok(Self(path.into()))
    }

    /// Returns the process, and the pipes for its answers and its commands.
    pub(super) fn start(&self) -> Result<(BrowserProcess, PipeReader, PipeWriter)> {
        let profile = tempfile::Builder::new().prefix("scrape-browser-").tempdir()?;
        let (their_input, mut commands) = pipe()?;
        let (answers, their_output) = pipe()?;
        let mut command = Command::new("sh");
        command.args(["-c", START, "sh"]).arg(&self.0).args(FLAGS);
        command.arg(format!("--js-flags=--max-old-space-size={MAX_HEAP_MIB}"));
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        // The browser refuses to start its sandbox as root.
        command.args(system::is_owned_by_root(profile.path()).then_some("--no-sandbox"));
        command.envs(["TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"].map(|name| (name, profile.path())));
        command.stdin(their_input).stdout(their_output).stderr(std::fs::File::create(profile.path().join(LOG))?);
        let browser = system::spawn_in_own_group(&mut command)?;
        system::limit_memory(&browser, MAX_PROCESS_BYTES);
        let mut command = Command::new("sh");
        command.args(["-c", WATCHDOG, "sh", &browser.id().to_string()]).arg(profile.path());
        let watchdog =
            system::spawn_in_own_group(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()))?;
        std::io::Write::write_all(&mut commands, b"\n")?;
        Ok((BrowserProcess { browser, watchdog, profile }, answers, commands))
    }
}

/// Dropping it ends the browser, and waits until its profile is gone.
pub struct BrowserProcess {
    browser: Child,
    watchdog: Child,
    profile: TempDir,
}

impl BrowserProcess {
    /// What the browser last said on stderr about a failure.
    pub fn last_error(&self) -> String {
        let log = std::fs::read_to_string(self.profile.path().join(LOG)).unwrap_or_default();
        let line = log.lines().find(|line| line.contains("FATAL")).or(log.lines().next_back());
        line.map_or("it gave no reason".into(), |line| safe_excerpt(line.rsplit("] ").next().unwrap_or(line)))
    }
}

impl Drop for BrowserProcess {
    fn drop(&mut self) {
        // Waiting closes the watchdog's input.
        let _ = self.watchdog.wait();
        let _ = self.browser.kill();
        let _ = self.browser.wait();
    }
}
