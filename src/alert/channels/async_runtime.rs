//! Runs network operations with a timeout, from synchronous code.

use std::fmt::Display;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use super::delivery_result::{DeliveryError, DeliveryErrorKind};

pub struct AsyncRuntime(Option<Runtime>);

impl AsyncRuntime {
    pub fn build_runtime() -> anyhow::Result<Self> {
        Ok(Self(Some(Builder::new_current_thread().enable_all().build()?)))
    }

    /// Runs `operation` within `timeout`. The libraries' timeouts cover only parts of an exchange.
    pub fn run_with_timeout<T>(
        &self,
        peer_name: impl Display,
        timeout: Duration,
        operation: impl Future<Output = T>,
    ) -> Result<T, DeliveryError> {
        let runtime = self.0.as_ref().expect("the runtime is taken only on drop");
        let timeout_result = runtime.block_on(async { tokio::time::timeout(timeout, Box::pin(operation)).await });
        timeout_result
            .map_err(|_| DeliveryErrorKind::NoResponse.with_cause(format!("{peer_name} did not finish in {timeout:?}")))
    }
}

impl Drop for AsyncRuntime {
    fn drop(&mut self) {
        // A blocked DNS lookup cannot be cancelled, so shut down without waiting for it.
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
