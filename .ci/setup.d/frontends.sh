# The real clients of AG-UI and of the AI SDK, and what examples/react-chat is built with.
export GOFER_TEST_FRONT_ENDS="$tools/frontends/node_modules"
if [ ! -d "$GOFER_TEST_FRONT_ENDS/ai7" ]; then
    mkdir -p "$tools/frontends"
    npm install --silent --no-audit --no-fund --prefix "$tools/frontends" \
        @ag-ui/client@1 ai@6 ai7@npm:ai@7 @ai-sdk/react@3 react@19 react-dom@19 zod@4 esbuild@0.28
fi
