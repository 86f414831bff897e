name: api-only
clusters: {hub: {apiOnly: true}}
steps: []
