//! The DevTools protocol over a pair of pipes. Each message is a JSON object that ends in a NUL byte.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::page::Stop;
use crate::system::lock;

/// Its parameters are parsed only if they are needed. They may hold a page's text, which need not be valid Unicode.
pub struct Event {
    pub method: String,
    pub params: Box<RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Incoming {
    id: Option<u64>,
    result: Option<Box<RawValue>>,
    error: Option<Box<RawValue>>,
    session_id: Option<String>,
    method: Option<String>,
    params: Option<Box<RawValue>>,
}

/// Where incoming messages go.
#[derive(Default)]
struct Routes {
    is_closed: bool,
    last_id: u64,
    calls: HashMap<u64, oneshot::Sender<Result<Box<RawValue>, Stop>>>,
    sessions: HashMap<String, mpsc::UnboundedSender<Event>>,
}

/// The browser itself, or one of its tabs.
#[derive(Clone)]
pub struct Session {
    id: Option<String>,
    routes: Arc<Mutex<Routes>>,
    outgoing: std::sync::mpsc::Sender<Vec<u8>>,
}

impl Session {
    /// The session of the browser itself. Each pipe gets a thread, which ends with it.
    pub fn connect(answers: impl Read + Send + 'static, mut commands: impl Write + Send + 'static) -> Self {
        let (outgoing, messages) = std::sync::mpsc::channel::<Vec<u8>>();
        let routes = Arc::<Mutex<Routes>>::default();
        let incoming = routes.clone();
        std::thread::spawn(move || messages.iter().try_for_each(|message| commands.write_all(&message)));
        std::thread::spawn(move || {
            for message in BufReader::with_capacity(64 << 10, answers).split(0).map_while(Result::ok) {
                if let Ok(message) = serde_json::from_str(&String::from_utf8_lossy(&message)) {
                    lock(&incoming).deliver(message);
                }
            }
            *lock(&incoming) = Routes { is_closed: true, ..Routes::default() };
        });
        Self { id: None, routes, outgoing }
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.routes).is_closed
    }

    /// The session with this id, and its events. They end when the browser does.
    pub fn attach(&self, id: String) -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (sender, events) = mpsc::unbounded_channel();
        let mut routes = lock(&self.routes);
        // A tab that was closed while it hung has left its calls unanswered.
        routes.calls.retain(|_, caller| !caller.is_closed());
        routes.sessions.retain(|_, listener| !listener.is_closed());
        if !routes.is_closed {
            routes.sessions.insert(id.clone(), sender);
        }
        (Self { id: Some(id), ..self.clone() }, events)
    }

    /// Sends a command whose result does not matter.
    pub fn send(&self, method: &str, params: Value) {
        self.write(0, method, params);
    }

    /// Sends a command at once, and returns its result.
    pub fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
    ) -> impl Future<Output = Result<T, Stop>> + use<T> {
        let (sender, result) = oneshot::channel();
        let mut routes = lock(&self.routes);
        routes.last_id += 1;
        let id = routes.last_id;
        if !routes.is_closed {
            routes.calls.insert(id, sender);
        }
        drop(routes);
        self.write(id, method, params);
        async move {
            let result = result.await.map_err(|_| Stop::BrowserEnded)??;
            serde_json::from_str(result.get()).map_err(Stop::refused)
        }
    }

    fn write(&self, id: u64, method: &str, params: Value) {
        let mut message = json!({"id": id, "method": method});
        message["params"] = params;
        if let Some(session) = &self.id {
            message["sessionId"] = session.as_str().into();
        }
        let mut bytes = message.to_string().into_bytes();
        bytes.push(0);
        // If the browser has ended, the thread that reads its answers says so.
        let _ = self.outgoing.send(bytes);
    }
}

impl Routes {
    fn deliver(&mut self, message: Incoming) {
        let Incoming { id, result, error, session_id, method, params } = message;
        if let Some(caller) = id.and_then(|id| self.calls.remove(&id)) {
            let refusal = || Stop::Refused(error.map(|error| error.get().into()).unwrap_or_default());
            let _ = caller.send(result.ok_or_else(refusal));
        } else if let (Some(listener), Some(method), Some(params)) =
            (session_id.and_then(|id| self.sessions.get(&id)), method, params)
        {
            let _ = listener.send(Event { method, params });
        }
    }
}
