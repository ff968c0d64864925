//! Headless Chromium, driven over WebDriver.

use std::path::Path;

use lanemap_testkit::fleet::{Daemon, eventually};
use lanemap_testkit::{Sandbox, items};
use serde_json::{Value, json};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub struct Browser {
    session: String,
    client: ureq::Agent,
    _driver: Daemon,
    _profile: Sandbox,
}

impl Browser {
    pub fn start() -> Self {
        let profile = Sandbox::default();
        let mut driver = Daemon::start(profile.program("sh").args(["-c", "exec chromedriver --port=0 >&2"]));
        let port = driver.says("started successfully on port ");
        let mut flags = FLAGS.map(String::from).to_vec();
        flags.push(format!("--user-data-dir={}", profile.path("profile").display()));
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let mut browser = Self {
            session: format!("http://127.0.0.1:{}/session", port.trim_end_matches('.')),
            client: ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into(),
            _driver: driver,
            _profile: profile,
        };
        let wanted = json!({
            "acceptInsecureCerts": true,
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "WARNING"},
        });
        let started = browser.call("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser.resize(1280, 800);
        browser
    }

    #[track_caller]
    fn call(&self, path: &str, body: Value) -> Value {
        self.try_call(path, body).unwrap_or_else(|refusal| panic!("{path}: {refusal}"))
    }

    fn try_call(&self, path: &str, body: Value) -> Result<Value, Value> {
        let mut answer = self.client.post(format!("{}{path}", self.session)).send(body.to_string()).unwrap();
        let mut body: Value = serde_json::from_reader(answer.body_mut().as_reader()).unwrap();
        if answer.status().is_success() { Ok(body["value"].take()) } else { Err(body) }
    }

    pub fn open(&self, url: &str) {
        self.call("/url", json!({ "url": url }));
    }

    pub fn open_file(&self, path: &Path) {
        self.open(&format!("file://{}", path.display()));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("/goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": size}));
    }

    /// The body of a function.
    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.call("/execute/sync", json!({"script": script, "args": []}))
    }

    #[track_caller]
    pub fn value(&self, expression: &str) -> Value {
        self.run(&format!("return {expression}"))
    }

    /// Outlasts a change of page.
    #[track_caller]
    pub fn wait_for(&self, expression: &str) {
        let script = json!({"script": format!("return Boolean({expression})"), "args": []});
        eventually(expression, || self.try_call("/execute/sync", script.clone()).ok().filter(|holds| *holds == true));
    }

    /// A property, such as `textContent`, of each element that a selector finds.
    #[track_caller]
    pub fn each(&self, selector: &str, property: &str) -> Vec<String> {
        let found = self.value(&format!("[...document.querySelectorAll({selector:?})].map(it => it.{property})"));
        items(&found).iter().map(|value| value.as_str().unwrap().to_owned()).collect()
    }

    /// Types at whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.call(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": strokes.collect::<Vec<_>>()}]}),
        );
    }

    #[track_caller]
    pub fn tab_to(&self, id: &str) {
        let is_reached = (0..40).any(|_| {
            self.press(TAB);
            self.value("document.activeElement.id") == id
        });
        assert!(is_reached, "the keyboard does not reach #{id}");
    }

    /// Script errors, breaches of the content policy and failed loads since the last call.
    pub fn complaints(&self) -> Vec<Value> {
        items(&self.call("/se/log", json!({"type": "browser"}))).to_vec()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.client.delete(&self.session).call();
    }
}
