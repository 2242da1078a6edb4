//! Keeps the start of what a command prints.

use tokio::io::{AsyncRead, AsyncReadExt};

#[derive(Default)]
pub struct Capture {
    pub bytes: Vec<u8>,
    pub is_truncated: bool,
}

impl Capture {
    /// Reads on past `max_bytes`, so that the command does not block on a full pipe. If the future is
    /// dropped, what it has read is kept.
    pub async fn read(&mut self, pipe: Option<impl AsyncRead + Unpin>, max_bytes: usize) {
        let Some(mut pipe) = pipe else { return };
        let mut buffer = vec![0; 16 << 10];
        while let Ok(size @ 1..) = pipe.read(&mut buffer).await {
            let room = max_bytes.saturating_sub(self.bytes.len());
            self.is_truncated |= size > room;
            self.bytes.extend(buffer.iter().take(size.min(room)));
        }
    }
}
