//! A server behind TLS.

use redlatch::{Client, ClientBuilder, Result};
use testkit::{Port, Server};

/// One self-signed certificate stands for the authority, the server and its clients.
pub struct TlsServer {
    pub server: Server,
    port: Port,
    certificate: String,
    key: String,
}

impl TlsServer {
    pub fn start() -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let (certificate, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
        let server = Server::start();
        let port = server.serve_tls(&certificate, &key, &certificate);
        Self { server, port, certificate, key }
    }

    pub async fn connect(&self, builder: ClientBuilder) -> Result<Client> {
        let pem = self.certificate.as_str();
        let builder = builder.tls_ca(pem).tls_identity(pem, self.key.as_str());
        builder.connect(format!("rediss://127.0.0.1:{}", self.port.number())).await
    }
}
