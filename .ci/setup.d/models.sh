# LiteLLM's table of models, against which the tests check gofer's own. None of its code runs.
export GOFER_TEST_MODEL_TABLE="$tools/litellm/litellm/model_prices_and_context_window_backup.json"
if [ ! -f "$GOFER_TEST_MODEL_TABLE" ]; then
    python3 -m venv "$tools/litellm-pip"
    "$tools/litellm-pip/bin/pip" install --quiet --no-deps --no-compile --only-binary :all: \
        --upgrade --target "$tools/litellm" litellm==1.114.2
fi
