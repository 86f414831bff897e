name: one
clusters: {hub: {}}
steps: []
