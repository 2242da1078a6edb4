//! The choice of cryptography for this crate's HTTP clients.

/// Must run before a client is built, since `reqwest` leaves the choice to the program.
pub fn install_crypto_provider() {
    // This fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring is what the Kubernetes client already brings")]
    drop(rustls::crypto::ring::default_provider().install_default());
}
