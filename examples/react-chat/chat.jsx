// A chat with approvals, attachments and a tool that runs in the browser. It survives a reload.
import { useChat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  generateId,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
} from "ai";
import { useEffect } from "react";
import { createRoot } from "react-dom/client";

const API = "/gofer/ai-sdk/shop";
const id = location.hash.slice(1) || generateId();
history.replaceState(null, "", `#${id}`);

const tools = { time_zone: { description: "The user's time zone." } };
const transport = new DefaultChatTransport({ api: API, body: { tools } });

function Chat() {
  const chat = useChat({
    id,
    transport,
    sendAutomaticallyWhen: (state) =>
      lastAssistantMessageIsCompleteWithToolCalls(state) ||
      lastAssistantMessageIsCompleteWithApprovalResponses(state),
    onToolCall({ toolCall: { toolName, toolCallId } }) {
      if (toolName !== "time_zone") return;
      const output = Intl.DateTimeFormat().resolvedOptions().timeZone;
      chat.addToolOutput({ tool: toolName, toolCallId, output });
    },
  });
  const busy = chat.status === "submitted" || chat.status === "streaming";

  // The server has the conversation. Load it, and follow an answer that is still being written.
  async function load() {
    const response = await fetch(`${API}/${id}`);
    if (response.ok) chat.setMessages(await response.json());
    await chat.resumeStream();
  }
  useEffect(() => void load(), []);

  function send(event) {
    event.preventDefault();
    const { text, files } = event.target.elements;
    chat.sendMessage({ text: text.value, files: files.files });
    text.value = "";
    files.files = new DataTransfer().files;
  }

  // chat.stop() would only hang up, and the run would go on.
  const cancel = () => fetch(`/gofer/api/sessions/${id}/cancel`, { method: "POST" });

  return (
    <>
      <h1>Shop assistant</h1>
      {chat.messages.map((message) => (
        <article key={message.id} className={message.role}>
          {message.parts.map((part, index) => (
            <Part key={index} part={part} answer={chat.addToolApprovalResponse} />
          ))}
        </article>
      ))}
      {chat.error && (
        <p role="alert">
          {chat.error.message} <button onClick={() => chat.regenerate()}>Try again</button>
        </p>
      )}
      <form onSubmit={send}>
        <input name="text" aria-label="Message" autoComplete="off" required autoFocus />
        <input name="files" aria-label="Files" type="file" multiple />
        <button disabled={busy}>Send</button>
        {busy && <button type="button" onClick={cancel}>Stop</button>}
      </form>
    </>
  );
}

function Part({ part, answer }) {
  if (part.providerMetadata?.gofer?.discarded) return null;
  if (part.type === "text") return <p>{part.text}</p>;
  if (part.type === "reasoning") return <details><summary>Thinking</summary>{part.text}</details>;
  if (part.type === "file" && part.mediaType.startsWith("image/")) {
    return <img src={part.url} alt={part.filename ?? "An image"} />;
  }
  if (part.type === "file") return <p>{part.filename}</p>;
  if (!isToolUIPart(part)) return null;
  const decide = (approved) => () => answer({ id: part.approval.id, approved });
  return (
    <div className="tool">
      <code>{getToolName(part)} {JSON.stringify(part.input)}</code>
      {part.state === "approval-requested" && (
        <p>
          <button onClick={decide(true)}>Approve</button>{" "}
          <button onClick={decide(false)}>Reject</button>
        </p>
      )}
      {part.state === "output-available" && <p>{JSON.stringify(part.output)}</p>}
      {part.state === "output-error" && <p>{part.errorText}</p>}
      {part.state === "output-denied" && <p>Rejected.</p>}
    </div>
  );
}

createRoot(document.querySelector("main")).render(<Chat />);
