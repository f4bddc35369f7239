//! A WebSocket that carries MQTT, as a stream of bytes.

use std::future::ready;
use std::io;

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::header::SEC_WEBSOCKET_PROTOCOL;
use tokio_tungstenite::tungstenite::http::{HeaderValue, StatusCode};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Bytes, ClientRequestBuilder, Message};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

const SUBPROTOCOL: &str = "mqtt";
/// The library's default of 128 KiB, each way, would be gigabytes over all clients.
const BUFFER_BYTES: usize = 2048;
/// The largest MQTT packet.
const LARGEST_FRAME_BYTES: usize = 257 << 20;

fn config() -> Option<WebSocketConfig> {
    let config = WebSocketConfig::default().read_buffer_size(BUFFER_BYTES).write_buffer_size(0);
    Some(config.max_frame_size(Some(LARGEST_FRAME_BYTES)).max_message_size(Some(LARGEST_FRAME_BYTES)))
}

fn io_error(error: tungstenite::Error) -> io::Error {
    match error {
        tungstenite::Error::Io(cause) => cause,
        other => io::Error::other(format!("the WebSocket failed: {other}")),
    }
}

fn as_bytes<S>(frames: WebSocketStream<S>) -> impl AsyncRead + AsyncWrite + Send + Unpin
where
    S: AsyncRead + AsyncWrite + Send + Unpin,
{
    let data = |message| if let Message::Binary(data) = message { data } else { Bytes::new() };
    let frames = frames.map(move |message| message.map(data).map_err(io_error)).sink_map_err(io_error);
    let frames = frames.with(|data: Bytes| ready(io::Result::Ok(Message::Binary(data))));
    SinkWriter::new(StreamReader::new(CopyToBytes::new(frames)))
}

pub async fn connect<S>(url: String, socket: S) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin>
where
    S: AsyncRead + AsyncWrite + Send + Unpin,
{
    let request = ClientRequestBuilder::new(url.parse().map_err(io::Error::other)?).with_sub_protocol(SUBPROTOCOL);
    let (frames, _) = tokio_tungstenite::client_async_with_config(request, socket, config()).await.map_err(io_error)?;
    Ok(as_bytes(frames))
}

/// Lets in only a client that asks for this path.
pub async fn accept<S>(path: String, socket: S) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin>
where
    S: AsyncRead + AsyncWrite + Send + Unpin,
{
    let admit = move |request: &Request, mut response: Response| {
        if request.uri().path() != path {
            let mut refusal = ErrorResponse::default();
            *refusal.status_mut() = StatusCode::NOT_FOUND;
            return Err(refusal);
        }
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));
        Ok(response)
    };
    tokio_tungstenite::accept_hdr_async_with_config(socket, admit, config()).await.map(as_bytes).map_err(io_error)
}
