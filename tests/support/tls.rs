//! A self-signed certificate for a mock server.

use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;

/// Generates a certificate for `localhost`, and writes it to `ca.pem` in `directory`.
pub fn generate_tls_config(directory: &Path, alpn_protocols: &[&str]) -> Arc<ServerConfig> {
    let certified_key = rcgen::generate_simple_self_signed(["localhost".to_string()]).unwrap();
    std::fs::write(directory.join("ca.pem"), certified_key.cert.pem()).unwrap();
    let private_key = PrivateKeyDer::Pkcs8(certified_key.signing_key.serialize_der().into());
    let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut tls_config = builder.with_single_cert(vec![certified_key.cert.der().clone()], private_key).unwrap();
    tls_config.alpn_protocols = alpn_protocols.iter().map(|protocol| protocol.as_bytes().into()).collect();
    tls_config.into()
}
