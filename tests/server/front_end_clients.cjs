// Holds npm's real clients for the tests. Each line of input is a command, and gets one line back.
const { createInterface } = require("node:readline");
const { pathToFileURL } = require("node:url");
const { HttpAgent } = require("@ag-ui/client");

const warnings = [];
console.warn = (...words) => warnings.push(words.join(" ")); // such as fields that were stripped
console.error = () => {};
const pause = () => new Promise((resolve) => setTimeout(resolve, 5));

function agUi({ url, headers, id, messages }) {
  const agent = new HttpAgent({ url, headers, threadId: id, initialMessages: messages });
  let events = [];
  let error = null;
  agent.subscribe({ onEvent: ({ event }) => void events.push(event) });
  return {
    async run(added = [], parameters = {}) {
      [events, error] = [[], null];
      agent.addMessages(added);
      await agent.runAgent(parameters).catch((failure) => (error = failure.message));
    },
    view: () => ({ messages: agent.messages, events, error }),
  };
}

async function aiSdk({ url, headers, id, messages, module, results, body }) {
  const ai = await import(pathToFileURL(`${process.env.NODE_PATH}/${module}/dist/index.${module === "ai" ? "mjs" : "js"}`));
  const [toolCalls, data] = [[], []];
  const state = {
    status: "ready",
    messages,
    pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (at, message) => (state.messages = state.messages.with(at, structuredClone(message))),
    snapshot: structuredClone,
  };
  const chat = new (class extends ai.AbstractChat {})({
    id,
    state,
    transport: new ai.DefaultChatTransport({ api: url, headers, body }),
    sendAutomaticallyWhen: (now) =>
      ai.lastAssistantMessageIsCompleteWithToolCalls(now) ||
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(now),
    onData: (part) => data.push(part),
    onToolCall({ toolCall: { toolName: tool, toolCallId } }) {
      toolCalls.push(tool);
      if (results?.[tool]?.length) chat.addToolOutput({ tool, toolCallId, output: results[tool].shift() });
    },
  });
  return {
    async run(method, ...args) {
      await chat[method](...args);
      do await pause();
      while (["submitted", "streaming"].includes(chat.status));
    },
    validate: () => ai.validateUIMessages({ messages: chat.messages }),
    view: () => ({ messages: chat.messages, error: chat.error?.message ?? null, toolCalls, data }),
  };
}

const clients = [];
const commands = {
  open: async (options) => clients.push(await (options.module ? aiSdk : agUi)(options)) - 1,
  start(client, ...args) {
    clients[client].running = clients[client].run(...args);
    clients[client].running.catch(() => {});
  },
  async finish(client) {
    await clients[client].running;
    return { ...clients[client].view(), warnings: warnings.splice(0) };
  },
  async until(client, text) {
    const deadline = Date.now() + 60_000;
    while (!JSON.stringify(clients[client].view()).includes(text)) {
      if (Date.now() > deadline) throw new Error(JSON.stringify(clients[client].view()));
      await pause();
    }
  },
  validate: (client) => clients[client].validate(),
};

process.on("unhandledRejection", () => {}); // a stream that a test cuts
createInterface({ input: process.stdin })
  .on("line", async (line) => {
    const [name, ...args] = JSON.parse(line);
    try {
      console.log(JSON.stringify({ value: (await commands[name](...args)) ?? null }));
    } catch (error) {
      console.log(JSON.stringify({ failure: error.stack }));
    }
  })
  .on("close", () => process.exit());
