//! An HTTP server on the loopback interface that records what it receives, and fails as a test specifies.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU16, AtomicUsize};
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub struct MockHttpServer {
    /// The path, headers and body of each accepted request.
    requests: Mutex<Vec<(String, String, String)>>,
    /// The HTTP status for every path except `/heartbeat`, or 0 to accept. The response body echoes the path, as on
    /// some real servers.
    pub error_status_code: AtomicU16,
    /// If set, replaces the body of every response.
    pub response_body: Mutex<Option<&'static str>>,
    /// The number of requests, including those that failed.
    pub request_count: AtomicUsize,
}

impl MockHttpServer {
    pub fn start_server() -> (Arc<Self>, String) {
        let (http_server, mock_server) = (tiny_http::Server::http("127.0.0.1:0").unwrap(), Arc::new(Self::default()));
        let (url, shared_mock_server) = (format!("http://{}", http_server.server_addr()), mock_server.clone());
        std::thread::spawn(move || {
            for mut request in http_server.incoming_requests() {
                let path = request.url().to_string();
                let error_status_code =
                    if path == "/heartbeat" { 0 } else { shared_mock_server.error_status_code.load(SeqCst) };
                let headers = request.headers().iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
                let body = std::io::read_to_string(request.as_reader()).unwrap();
                shared_mock_server
                    .requests
                    .lock()
                    .unwrap()
                    .extend((error_status_code == 0).then(|| (path.clone(), headers, body)));
                shared_mock_server.request_count.fetch_add(1, SeqCst);
                let (status_code, default_body) = match error_status_code {
                    0 => (if path.starts_with("/pager") { 202 } else { 200 }, "ok"),
                    status_code => (status_code, path.as_str()),
                };
                let response_body = shared_mock_server.response_body.lock().unwrap().unwrap_or(default_body);
                let mut response = tiny_http::Response::from_string(response_body).with_status_code(status_code);
                if status_code == 429 {
                    response.add_header("Retry-After: 600".parse::<tiny_http::Header>().unwrap());
                }
                _ = request.respond(response);
            }
        });
        (mock_server, url)
    }

    /// Removes and returns the headers and body of each request to `path`.
    pub fn take_requests(&self, path: &str) -> Vec<(String, String)> {
        let mut requests = self.requests.lock().unwrap();
        requests
            .extract_if(.., |(request_path, ..)| request_path == path)
            .map(|(_, headers, body)| (headers, body))
            .collect()
    }

    pub fn take_json_bodies(&self, path: &str) -> Vec<serde_json::Value> {
        self.take_requests(path).iter().map(|(_, body)| serde_json::from_str(body).unwrap()).collect()
    }
}
