{# The scripts that every page needs. They share one module scope. #}
{% include "view_state.js" %}

{% include "search_text.js" %}

{% include "tabs.js" %}

{% include "tables.js" %}

restoreViewport();
